cmake_minimum_required(VERSION 3.22)
project(spaceport VERSION 0.1.0 LANGUAGES C ASM)

option(SPACE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(SPACE_FUZZ "Build the libFuzzer targets; needs clang and implies SPACE_SANITIZE" OFF)
option(SPACE_TESTS "Build the unit tests" ON)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

include(cmake/Targets.cmake)
enable_testing()

add_subdirectory(protos)
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     libshared/*/CMakeLists.txt services/*/CMakeLists.txt tools/*/CMakeLists.txt)
foreach(part IN LISTS parts)
    cmake_path(GET part PARENT_PATH directory)
    add_subdirectory(${directory})
endforeach()

include(cmake/Install.cmake)
