set(namespace_sources helper/firewall.c helper/links.c helper/namespace.c helper/netlink.c
                      helper/sockets.c)
set(namespace_libraries space_base PkgConfig::libnftnl PkgConfig::libmnl)

space_program(spaceport-gateway-helper SOURCES helper/main.c ${namespace_sources}
              LINK space_privsep_helper space_settings ${namespace_libraries})
space_program(spaceport-gateway
              SOURCES bindings.c dial.c dns/lookups.c dns/message.c dns/names.c dns/resolver.c
                      dns/server.c events.c flows.c main.c notes.c packets.c pins.c slots.c tcp.c
                      udp.c upstream.c
              LINK space_service space_rpc space_privsep space_metrics space_protos space_policy
                   space_crypto PkgConfig::libcares)
add_subdirectory(proxy)
target_link_libraries(spaceport-gateway PRIVATE gateway_proxy)
add_dependencies(spaceport-gateway spaceport-gateway-helper)

space_test(test_gateway_slots SOURCES tests/test_slots.c notes.c slots.c
           LINK space_loop space_metrics)
space_test(test_gateway_namespace SOURCES tests/test_namespace.c packets.c ${namespace_sources}
           LINK ${namespace_libraries})
space_test(test_gateway_resolver
           SOURCES tests/test_resolver.c dns/lookups.c dns/message.c dns/resolver.c
           LINK space_service space_policy PkgConfig::libcares)
space_test(test_gateway_flows
           SOURCES tests/test_flows.c dial.c dns/lookups.c dns/message.c dns/names.c dns/server.c
                   flows.c udp.c
           LINK space_loop space_metrics space_policy space_protos space_settings)
space_fuzzer(fuzz_slot_note SOURCES tests/fuzz_note.c notes.c LINK space_base)

space_test(test_gateway_dns SOURCES tests/test_dns.c dns/message.c dns/names.c LINK space_policy)
space_test(test_gateway_events SOURCES tests/test_events.c events.c
           LINK space_loop space_metrics space_protos)
space_fuzzer(fuzz_dns_message SOURCES tests/fuzz_dns.c dns/message.c LINK space_policy)
space_fuzzer(fuzz_dns_names SOURCES tests/fuzz_names.c dns/names.c LINK space_policy)
space_fuzzer(fuzz_upstream_reply SOURCES tests/fuzz_upstream.c upstream.c
             LINK space_loop space_settings space_crypto)
