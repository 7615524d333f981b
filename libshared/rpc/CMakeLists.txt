find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)
space_library(space_rpc SOURCES bridge.c client.c server.c
              LINK space_loop space_metrics space_protos ${GRPC_LIBRARY} ${GPR_LIBRARY})

space_test(test_rpc SOURCES tests/test_rpc.c LINK space_rpc)
