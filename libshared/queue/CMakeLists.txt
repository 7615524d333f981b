space_library(space_queue SOURCES queue.c redis.c redis_tls.c
              LINK space_crypto space_loop space_metrics space_settings PkgConfig::hiredis PkgConfig::libssl)
