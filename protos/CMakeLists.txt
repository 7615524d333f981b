find_program(PROTOC_C protoc-c REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb-c.c" OUTPUT_VARIABLE sources)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb-c.h" OUTPUT_VARIABLE headers)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
list(TRANSFORM headers PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)

add_custom_command(OUTPUT ${sources} ${headers}
                   COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} ${protos}
                   DEPENDS ${protos}
                   WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
space_library(space_protos SOURCES ${sources} LINK PkgConfig::libprotobuf-c)
