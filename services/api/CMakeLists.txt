space_sources(core core/*.c)
space_library(api_core SOURCES ${core}
              LINK space_base space_crypto space_db space_guest space_http space_json space_loop
                   space_members space_metrics space_plan space_policy space_protos space_queue space_rpc
                   space_settings PkgConfig::libarchive PkgConfig::libevent_extra PkgConfig::libssl)
target_include_directories(api_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# What the two dialects share, short of the core.
space_sources(dialect dialect/*.c)
space_library(api_dialect SOURCES ${dialect} LINK api_core)

space_sources(e2b e2b/*.c)
space_library(api_e2b SOURCES ${e2b} LINK api_dialect z)

space_sources(native native/*.c)
space_library(api_native SOURCES ${native} native/embedded.S LINK api_dialect)
file(GLOB embedded native/*.json native/openapi/*.json native/llms.txt)
set_source_files_properties(native/embedded.S PROPERTIES OBJECT_DEPENDS "${embedded}")

space_program(spaceport-api SOURCES main.c LINK api_e2b api_native space_service)

space_checks(api tests LINK api_e2b api_native)
