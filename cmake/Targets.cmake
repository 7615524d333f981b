# Compiler flags, the distribution's libraries, and the four kinds of target.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Assertions guard against our own mistakes and stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE SPACE_VERSION="${PROJECT_VERSION}")
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Werror;-Wshadow;-Wvla;-Wformat=2;-Wstrict-prototypes>"
    -fstack-protector-strong -fstack-clash-protection -fno-omit-frame-pointer)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed)
include_directories(${PROJECT_SOURCE_DIR}/libshared)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/protos)

# What every host target is built with. The guest agent is static and leaves it out.
add_library(space_host INTERFACE)
if(SPACE_SANITIZE OR SPACE_FUZZ)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(space_host INTERFACE ${sanitizers} -O1)
    target_link_options(space_host INTERFACE ${sanitizers})
    target_compile_definitions(space_host INTERFACE SPACE_SANITIZE)
else()
    target_compile_options(space_host INTERFACE -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
if(SPACE_FUZZ)
    target_compile_options(space_host INTERFACE -fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package libprotobuf-c libevent_core libpq hiredis libcrypto jansson libseccomp libnftnl
        libmnl libcurl libssl libzstd libcares libnghttp2 expat libevent_extra libarchive)
    pkg_check_modules(${package} REQUIRED IMPORTED_TARGET ${package})
endforeach()
if(SPACE_TESTS)
    pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
endif()

# All that a stack runs, without the tests.
add_custom_target(programs)

# space_library(NAME SOURCES ... LINK ...)
function(space_library name)
    cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
    add_library(${name} STATIC ${arg_SOURCES})
    target_link_libraries(${name} PUBLIC space_host ${arg_LINK})
endfunction()

function(space_executable name directory)
    cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
    add_executable(${name} ${arg_SOURCES})
    target_link_libraries(${name} PRIVATE space_host ${arg_LINK})
    target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    set_target_properties(${name} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory})
endfunction()

# space_program(NAME SOURCES ... LINK ...): a program in bin/, which is installed.
function(space_program name)
    space_executable(${name} bin ${ARGN})
    install(TARGETS ${name} RUNTIME DESTINATION lib/spaceport/bin)
    add_dependencies(programs ${name})
endfunction()

# space_test(NAME SOURCES ... LINK ...): a cmocka program in tests/, run by ctest. One that
# cannot run on this machine says why, and exits with 77.
function(space_test name)
    if(SPACE_TESTS)
        space_executable(${name} tests ${ARGN})
        target_link_libraries(${name} PRIVATE PkgConfig::cmocka)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
    endif()
endfunction()

# space_fuzzer(NAME SOURCES ... LINK ...): a libFuzzer program in fuzz/. Its seeds, if it has any,
# are in tests/corpus/NAME.
function(space_fuzzer name)
    if(SPACE_FUZZ)
        space_executable(${name} fuzz ${ARGN})
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    endif()
endfunction()

# space_sources(VARIABLE PATTERN...): the files that match, in subdirectories too, tests aside.
function(space_sources variable)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
    list(FILTER found EXCLUDE REGEX "(^|/)tests/")
    set(${variable} ${found} PARENT_SCOPE)
endfunction()

# space_checks(PREFIX DIRECTORY LINK ...): DIRECTORY/test_X.c becomes the test test_PREFIX_X, and
# DIRECTORY/fuzz_X.c the fuzzer fuzz_PREFIX_X.
function(space_checks prefix directory)
    file(GLOB found CONFIGURE_DEPENDS ${directory}/test_*.c ${directory}/fuzz_*.c)
    foreach(source IN LISTS found)
        cmake_path(GET source STEM stem)
        if(stem MATCHES "^test_(.*)")
            space_test(test_${prefix}_${CMAKE_MATCH_1} SOURCES ${source} ${ARGN})
        elseif(stem MATCHES "^fuzz_(.*)")
            space_fuzzer(fuzz_${prefix}_${CMAKE_MATCH_1} SOURCES ${source} ${ARGN})
        endif()
    endforeach()
endfunction()
