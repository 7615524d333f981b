space_sources(sources *.c)
space_library(space_plan SOURCES ${sources} LINK space_crypto space_json)

space_checks(plan tests LINK space_plan)
