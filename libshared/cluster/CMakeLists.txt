space_library(space_cluster_ca SOURCES ca.c token.c LINK space_rpc)
space_library(space_members SOURCES members.c LINK space_db space_json space_rpc)

space_test(test_identities SOURCES tests/test_identities.c LINK space_cluster_ca)
space_test(test_revocation SOURCES tests/test_revocation.c LINK space_cluster_ca)
space_fuzzer(fuzz_identities SOURCES tests/fuzz_identities.c LINK space_cluster_ca)
