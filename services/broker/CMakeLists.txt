space_library(broker_crypto
              SOURCES certificate.c envelope.c keyring.c locator.c seal.c store_reply.c
              LINK space_crypto space_json space_policy PkgConfig::libcrypto)

space_program(spaceport-broker
              SOURCES authority.c custody.c enrollment.c events.c logins.c main.c outside.c reach.c
                      store_http.c uses.c
              LINK broker_crypto space_aws space_cluster_ca space_db space_members space_queue
                   space_service PkgConfig::libcurl)

space_test(test_seal SOURCES tests/test_seal.c LINK broker_crypto)
space_test(test_certificate SOURCES tests/test_certificate.c LINK broker_crypto)
space_test(test_secret_stores SOURCES tests/test_stores.c LINK broker_crypto)
space_fuzzer(fuzz_broker_input SOURCES tests/fuzz_input.c LINK broker_crypto)
space_fuzzer(fuzz_secret_stores SOURCES tests/fuzz_stores.c LINK broker_crypto)
