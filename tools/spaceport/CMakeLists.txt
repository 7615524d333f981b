include_directories(${CMAKE_CURRENT_SOURCE_DIR})

space_library(space_flags SOURCES flags.c LINK space_base)

space_sources(client client/*.c)
space_library(space_client SOURCES ${client}
              LINK space_base space_json space_ws_codec PkgConfig::libcurl)

space_sources(verbs verbs/*.c)
space_library(space_verbs SOURCES ${verbs}
              LINK space_client space_crypto space_flags space_plan space_settings space_stack
                   PkgConfig::libarchive)

add_subdirectory(stack)
space_program(spaceport SOURCES main.c LINK space_verbs)

space_checks(client client/tests LINK space_client)
space_checks(cli verbs/tests LINK space_verbs)

# `spaceport template install` finds these from its own place.
file(GLOB_RECURSE recipes CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/deploy/templates/*)
foreach(file IN LISTS recipes ITEMS deploy/guest/customize-seed deploy/guest/debian.sh)
    configure_file(${PROJECT_SOURCE_DIR}/${file} ${PROJECT_BINARY_DIR}/${file} COPYONLY)
endforeach()
