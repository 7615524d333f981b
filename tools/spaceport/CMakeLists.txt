include_directories(${CMAKE_CURRENT_SOURCE_DIR})

space_library(space_client
              SOURCES client/client.c client/reply.c client/sse.c client/stream.c client/transfer.c
              LINK space_base space_json PkgConfig::libcurl)

space_sources(verbs verbs/*.c)
space_library(space_verbs SOURCES ${verbs}
              LINK space_client space_crypto space_settings space_stack PkgConfig::libarchive)

add_subdirectory(stack)
space_program(spaceport SOURCES main.c LINK space_verbs)

space_test(test_client_sse SOURCES client/tests/test_sse.c LINK space_client)
space_test(test_client_reply SOURCES client/tests/test_reply.c LINK space_client)
space_fuzzer(fuzz_client_sse SOURCES client/tests/fuzz_sse.c LINK space_client)
space_fuzzer(fuzz_client_reply SOURCES client/tests/fuzz_reply.c LINK space_client)
space_checks(cli verbs/tests LINK space_verbs)
