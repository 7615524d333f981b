set(namespace_sources helper/firewall.c helper/links.c helper/namespace.c helper/netlink.c)
set(namespace_libraries space_base PkgConfig::libnftnl PkgConfig::libmnl)

space_program(spaceport-gateway-helper SOURCES helper/main.c ${namespace_sources}
              LINK space_privsep_helper space_settings ${namespace_libraries})
space_program(spaceport-gateway SOURCES main.c notes.c pins.c slots.c
              LINK space_service space_rpc space_privsep space_metrics space_protos)
add_dependencies(spaceport-gateway spaceport-gateway-helper)

space_test(test_gateway_slots SOURCES tests/test_slots.c notes.c slots.c
           LINK space_loop space_metrics)
space_test(test_gateway_namespace SOURCES tests/test_namespace.c ${namespace_sources}
           LINK ${namespace_libraries})
if(SPACE_TESTS)
    set_tests_properties(test_gateway_namespace PROPERTIES SKIP_RETURN_CODE 77)
endif()
space_fuzzer(fuzz_slot_note SOURCES tests/fuzz_note.c notes.c LINK space_base)
