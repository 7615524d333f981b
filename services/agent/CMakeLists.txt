# What serves calls, and runs as well on the host, under the tests.
space_sources(core files/*.c ports/*.c terminals/*.c watches/*.c)
list(APPEND core account.c calls.c defaults.c launch.c output_log.c process.c server.c stream.c
                 used_ids.c warm.c)

# The agent is static and never sanitized, so it compiles its own copy of what it shares.
set(shared base/buf.c base/clock.c base/error.c base/fs.c base/id.c base/log.c base/mem.c
           base/text.c base/trace.c guest/frame.c loop/io.c loop/loop.c loop/offload.c)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/libshared/)
set(protocol guest guest_files guest_ports guest_terminals guest_volumes guest_watches)
list(TRANSFORM protocol REPLACE ".+" "${PROJECT_BINARY_DIR}/protos/\\0.pb-c.c")
set_source_files_properties(${protocol} PROPERTIES GENERATED TRUE)

add_executable(spaceport-agent main.c boot.c cgroup.c child.c identity.c modules.c network.c
                               runaway.c skeleton.c thrash.c certificates.c trust.c trust_stores.c
                               usage.c volumes.c ${core} ${shared} ${protocol})
add_dependencies(spaceport-agent space_protos)
target_include_directories(spaceport-agent PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(spaceport-agent PRIVATE -ffunction-sections -fdata-sections
                       -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
                       -ffile-prefix-map=${PROJECT_BINARY_DIR}=build)
target_link_options(spaceport-agent PRIVATE -static LINKER:--gc-sections,--build-id=none
                    $<$<NOT:$<CONFIG:Debug>>:-s>)
# libevent refers to these, though not from anything that the agent calls. They would bring in NSS.
foreach(symbol getaddrinfo getprotobynumber getservbyname)
    target_link_options(spaceport-agent PRIVATE
                        LINKER:--wrap=${symbol},--defsym=__wrap_${symbol}=abort)
endforeach()
target_link_libraries(spaceport-agent PRIVATE event_core protobuf-c resolv Threads::Threads)
set_target_properties(spaceport-agent PROPERTIES
                      POSITION_INDEPENDENT_CODE OFF
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)

space_executable(pack-agent services/agent SOURCES pack_agent.c LINK space_base)
set(archive ${PROJECT_BINARY_DIR}/guest/agent.cpio)
add_custom_command(OUTPUT ${archive}
                   COMMAND pack-agent $<TARGET_FILE:spaceport-agent> ${archive}
                   DEPENDS spaceport-agent pack-agent)
add_custom_target(agent-cpio ALL DEPENDS ${archive})
add_dependencies(programs agent-cpio)

if(SPACE_TESTS OR SPACE_FUZZ)
    space_library(agent_under_test SOURCES ${core} modules.c tests/fake_system.c tests/rig.c
                  LINK space_guest)
    target_include_directories(agent_under_test PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
    space_library(agent_trust SOURCES certificates.c trust_stores.c LINK space_base resolv)
    # GCC 14's ASan wraps b64_pton, so the linker would take libresolv for unused and drop it.
    target_link_options(agent_trust INTERFACE LINKER:--no-as-needed)
    target_include_directories(agent_trust PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
endif()
foreach(subject account calls launch output_log)
    space_test(test_agent_${subject} SOURCES tests/test_${subject}.c LINK agent_under_test)
endforeach()
foreach(subject account module_index requests)
    space_fuzzer(fuzz_agent_${subject} SOURCES tests/fuzz_${subject}.c LINK agent_under_test)
endforeach()
foreach(subject files ports terminals watches)
    space_checks(agent ${subject}/tests LINK agent_under_test)
endforeach()
space_test(test_agent_skeleton SOURCES tests/test_skeleton.c skeleton.c LINK agent_under_test)
space_test(test_agent_trust SOURCES tests/test_trust.c LINK agent_trust PkgConfig::libcrypto)
space_fuzzer(fuzz_agent_certificates SOURCES tests/fuzz_certificates.c LINK agent_trust)

add_subdirectory(step)
