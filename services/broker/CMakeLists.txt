space_library(broker_crypto SOURCES certificate.c seal.c
              LINK space_crypto space_policy PkgConfig::libcrypto)

space_program(spaceport-broker SOURCES authority.c events.c main.c
              LINK broker_crypto space_db space_queue space_service)

space_test(test_seal SOURCES tests/test_seal.c LINK broker_crypto)
space_test(test_certificate SOURCES tests/test_certificate.c LINK broker_crypto)
space_fuzzer(fuzz_broker_input SOURCES tests/fuzz_input.c LINK broker_crypto)
