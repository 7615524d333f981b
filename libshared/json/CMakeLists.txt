space_library(space_json SOURCES json.c LINK space_base PkgConfig::jansson)

space_test(test_json SOURCES tests/test_json.c LINK space_json)
space_fuzzer(fuzz_json SOURCES tests/fuzz_json.c LINK space_json)
