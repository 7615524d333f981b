space_library(space_base SOURCES address.c buf.c clock.c error.c fs.c id.c log.c mem.c rfc3339.c
                                 shell.c text.c trace.c)

space_test(test_text SOURCES tests/test_text.c LINK space_base PkgConfig::jansson)
space_test(test_fs SOURCES tests/test_fs.c LINK space_base)
space_fuzzer(fuzz_text SOURCES tests/fuzz_text.c LINK space_base)
space_fuzzer(fuzz_trace SOURCES tests/fuzz_trace.c LINK space_base)
