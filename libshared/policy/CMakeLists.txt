space_library(space_policy
              SOURCES credential.c credential_text.c document.c endpoint.c host.c index.c path.c
                      platform.c policy.c rule.c
              LINK space_json space_settings)

space_test(test_credential SOURCES tests/test_credential.c LINK space_policy)
space_test(test_host SOURCES tests/test_host.c LINK space_policy)
space_test(test_path SOURCES tests/test_path.c LINK space_policy)
space_test(test_policy SOURCES tests/test_policy.c LINK space_policy)
space_test(test_policy_text SOURCES tests/test_policy_text.c LINK space_policy)
space_test(test_policy_model SOURCES tests/test_policy_model.c LINK space_policy)
space_fuzzer(fuzz_host SOURCES tests/fuzz_host.c LINK space_policy)
space_fuzzer(fuzz_path SOURCES tests/fuzz_path.c LINK space_policy)
space_fuzzer(fuzz_policy SOURCES tests/fuzz_policy.c LINK space_policy)
space_fuzzer(fuzz_platform SOURCES tests/fuzz_platform.c LINK space_policy)

# For tools/bench.
space_executable(bench_policy bench SOURCES tests/bench_policy.c LINK space_policy)
