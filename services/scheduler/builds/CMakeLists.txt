space_sources(sources *.c)
target_sources(spaceport-scheduler PRIVATE ${sources})

add_library(step_program STATIC step_program.S)
add_dependencies(step_program spaceport-step)
set(program ${PROJECT_BINARY_DIR}/guest/spaceport-step)
set_source_files_properties(step_program.S PROPERTIES OBJECT_DEPENDS ${program}
                            COMPILE_DEFINITIONS STEP_PROGRAM_FILE="${program}")
target_link_libraries(spaceport-scheduler PRIVATE space_guest space_plan step_program)

space_test(test_build_output SOURCES tests/test_output.c output.c LINK space_base)
space_fuzzer(fuzz_build_output SOURCES tests/fuzz_output.c output.c LINK space_base)
