space_library(space_crypto SOURCES base64.c pem.c sha256.c x509.c LINK space_base PkgConfig::libcrypto)

space_test(test_crypto SOURCES tests/test_crypto.c LINK space_crypto)
space_fuzzer(fuzz_base64 SOURCES tests/fuzz_base64.c LINK space_crypto)
