space_library(space_queue SOURCES queue.c redis.c LINK space_loop space_metrics PkgConfig::hiredis)
