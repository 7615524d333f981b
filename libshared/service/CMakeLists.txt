space_library(space_service SOURCES certificates.c identity.c seccomp.c service.c
              LINK space_http space_rpc space_settings PkgConfig::libseccomp)

space_test(test_confine SOURCES tests/test_confine.c LINK space_service)
space_fuzzer(fuzz_settings SOURCES tests/fuzz_settings.c LINK space_service)
