set(sources copy.c run.c tar.c tree.c ../account.c)

# Static like the agent. The scheduler embeds it.
set(shared base/buf.c base/clock.c base/error.c base/fs.c base/id.c base/mem.c base/text.c)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/libshared/)
add_executable(spaceport-step main.c ../skeleton.c ${sources} ${shared})
target_include_directories(spaceport-step PRIVATE ..)
target_compile_options(spaceport-step PRIVATE -ffunction-sections -fdata-sections)
target_link_options(spaceport-step PRIVATE -static -s LINKER:--gc-sections)
target_link_libraries(spaceport-step PRIVATE archive acl bz2 jansson lzma resolv z zstd
                      Threads::Threads)
set_target_properties(spaceport-step PROPERTIES
                      POSITION_INDEPENDENT_CODE OFF
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)

if(SPACE_TESTS OR SPACE_FUZZ)
    space_library(step_under_test SOURCES ${sources} LINK space_json PkgConfig::libarchive resolv)
    target_include_directories(step_under_test PUBLIC ..)
    space_checks(step tests LINK step_under_test)
endif()
