# Each migration becomes a row of the table in migrate.c.
file(GLOB migrations CONFIGURE_DEPENDS migrations/*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${migrations})
set(rows "")
foreach(migration IN LISTS migrations)
    cmake_path(GET migration STEM name)
    file(READ ${migration} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND rows "{\"${name}\", \"${escaped}\"},\n")
endforeach()
file(CONFIGURE OUTPUT migrations.inc CONTENT "${rows}" @ONLY)

space_library(space_db SOURCES connection.c db.c migrate.c
              LINK space_loop space_metrics PkgConfig::libpq PkgConfig::libssl)
target_include_directories(space_db PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
