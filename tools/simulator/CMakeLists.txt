# For the bench and the tests. It is not installed.
space_executable(simulated-nodes bench SOURCES main.c node.c LINK space_json space_service)
