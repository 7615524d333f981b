# The parsers, which touch no socket.
space_library(gateway_proxy_text
              SOURCES authority.c forward.c hello.c mask.c messages.c reply.c secret.c sniff.c
              LINK space_crypto space_http space_policy)
target_include_directories(gateway_proxy_text PUBLIC ..)

# Whatever links this provides flow.h.
space_library(gateway_proxy
              SOURCES admit.c fields.c grants.c http1.c http2.c inject.c journal.c journal_file.c
                      leaves.c proxy.c relay.c reports.c session.c streams.c tickets.c tls.c use.c
                      wire.c
              LINK gateway_proxy_text space_metrics space_protos space_rpc space_settings
                   PkgConfig::libevent_core PkgConfig::libnghttp2 PkgConfig::libssl
                   PkgConfig::libcrypto)

space_test(test_proxy_hello SOURCES tests/test_hello.c LINK gateway_proxy_text PkgConfig::libssl
           PkgConfig::libcrypto)
space_test(test_proxy_http SOURCES tests/test_http.c LINK gateway_proxy_text)
space_test(test_proxy_mask SOURCES tests/test_mask.c LINK gateway_proxy_text)
space_test(test_proxy_reports SOURCES tests/test_reports.c LINK gateway_proxy -Wl,--wrap=rpc_call)
space_test(test_proxy_tickets SOURCES tests/test_tickets.c
           LINK gateway_proxy -Wl,--wrap=clock_ms,--wrap=deadline_in)
space_fuzzer(fuzz_proxy_messages SOURCES tests/fuzz_messages.c LINK gateway_proxy_text)
space_fuzzer(fuzz_proxy_hello SOURCES tests/fuzz_hello.c LINK gateway_proxy_text)
space_fuzzer(fuzz_proxy_request SOURCES tests/fuzz_request.c LINK gateway_proxy_text)
space_fuzzer(fuzz_proxy_reply SOURCES tests/fuzz_reply.c LINK gateway_proxy_text)
space_fuzzer(fuzz_proxy_streams SOURCES tests/fuzz_streams.c LINK gateway_proxy)
space_fuzzer(fuzz_proxy_journal SOURCES tests/fuzz_journal.c LINK gateway_proxy)
