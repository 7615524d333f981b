include_directories(${CMAKE_CURRENT_SOURCE_DIR})

space_library(space_client
              SOURCES client/client.c client/reply.c client/stream.c client/transfer.c
              LINK space_base PkgConfig::jansson PkgConfig::libcurl)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/stack/CMakeLists.txt)
    add_subdirectory(stack)
endif()
