space_library(space_loop SOURCES io.c io_address.c loop.c offload.c
              LINK space_base PkgConfig::libevent_core Threads::Threads)

space_test(test_loop SOURCES tests/test_loop.c LINK space_loop)
