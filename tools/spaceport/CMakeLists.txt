include_directories(${CMAKE_CURRENT_SOURCE_DIR})

space_library(space_client
              SOURCES client/client.c client/reply.c client/sse.c client/stream.c client/transfer.c
              LINK space_base space_json PkgConfig::libcurl)

space_library(space_verbs
              SOURCES verbs/account.c verbs/args.c verbs/commands.c verbs/egress.c verbs/endpoint.c
                      verbs/feed.c verbs/follow.c verbs/lifecycle.c verbs/network.c
                      verbs/observe.c verbs/print.c verbs/progress.c verbs/request.c
                      verbs/resolve.c verbs/rule.c verbs/sandboxes.c verbs/signals.c
                      verbs/snapshots.c verbs/table.c verbs/units.c verbs/verbs.c
              LINK space_client space_crypto space_settings space_stack)

add_subdirectory(stack)
space_program(spaceport SOURCES main.c LINK space_verbs)

space_test(test_client_sse SOURCES client/tests/test_sse.c LINK space_client)
space_test(test_client_reply SOURCES client/tests/test_reply.c LINK space_client)
space_test(test_cli_units SOURCES verbs/tests/test_units.c verbs/units.c LINK space_base)
space_test(test_cli_resolve SOURCES verbs/tests/test_resolve.c verbs/resolve.c LINK space_client)
space_test(test_cli_args SOURCES verbs/tests/test_args.c verbs/args.c LINK space_base)
space_test(test_cli_rule SOURCES verbs/tests/test_rule.c verbs/rule.c LINK space_json)
space_fuzzer(fuzz_client_sse SOURCES client/tests/fuzz_sse.c LINK space_client)
space_fuzzer(fuzz_client_reply SOURCES client/tests/fuzz_reply.c LINK space_client)
space_fuzzer(fuzz_cli_units SOURCES verbs/tests/fuzz_units.c verbs/units.c LINK space_base)
space_fuzzer(fuzz_cli_rule SOURCES verbs/tests/fuzz_rule.c verbs/rule.c LINK space_json)
