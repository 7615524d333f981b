space_library(api_core
              SOURCES core/action.c core/api_key.c core/auth.c core/catalog.c core/core.c
                      core/egress.c core/explain.c core/guest.c core/idle.c core/network.c
                      core/node.c core/operation.c core/password.c core/process.c core/reader.c
                      core/sandbox.c core/session.c core/snapshot.c core/throttle.c
              LINK space_base space_crypto space_db space_json space_loop space_metrics
                   space_policy space_protos space_queue space_rpc space_settings
                   PkgConfig::libevent_extra)
target_include_directories(api_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

space_library(api_native
              SOURCES native/accounts.c native/action_body.c native/actions.c native/body.c
                      native/call.c native/catalog.c native/cursor.c native/duration.c
                      native/egress.c native/egress_body.c native/embedded.S native/event_id.c
                      native/fault.c native/feed.c native/lifecycle.c
                      native/meta.c native/native.c native/openapi.c native/operations.c
                      native/output.c native/pattern.c native/processes.c native/routes.c
                      native/sandboxes.c native/sessions.c native/shape.c native/snapshots.c
                      native/stats.c
              LINK api_core space_http)
set_source_files_properties(native/embedded.S PROPERTIES OBJECT_DEPENDS
    "${CMAKE_CURRENT_SOURCE_DIR}/native/openapi.json;${CMAKE_CURRENT_SOURCE_DIR}/native/llms.txt")

space_program(spaceport-api SOURCES main.c LINK api_native space_service)

foreach(subject body credentials cursor duration event_id explain fault lifecycle routes)
    space_test(test_api_${subject} SOURCES tests/test_${subject}.c LINK api_native)
endforeach()
foreach(subject body cursor duration event_id lifecycle pattern url)
    space_fuzzer(fuzz_api_${subject} SOURCES tests/fuzz_${subject}.c LINK api_native)
endforeach()
