# The verbs of `spaceport` that use PostgreSQL's library, which the command itself does without.
space_sources(sources *.c)
list(REMOVE_ITEM sources main.c)
space_library(space_ops SOURCES ${sources} LINK space_db space_stack)
target_include_directories(space_ops PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ../spaceport)

space_program(spaceport-ops SOURCES main.c LINK space_ops)
space_checks(ops tests LINK space_ops)
