# Debian 13 has llhttp as a library. Debian 12 has only its source, in node-llhttp.
pkg_check_modules(libllhttp QUIET IMPORTED_TARGET libllhttp)
if(libllhttp_FOUND)
    set(llhttp PkgConfig::libllhttp)
else()
    find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp REQUIRED)
    find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
    set(llhttp space_llhttp)
    space_library(space_llhttp SOURCES ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c
                  ${LLHTTP_SOURCE_DIR}/llhttp.c)
    target_include_directories(space_llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
    target_compile_definitions(space_llhttp PUBLIC LLHTTP_STRICT_MODE=1)
    target_compile_options(space_llhttp PRIVATE -w)
    set_target_properties(space_llhttp PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# Apart from the server, for clients.
space_library(space_ws_codec SOURCES ws_codec.c
              LINK space_base space_crypto PkgConfig::libcrypto wslay)

space_library(space_http SOURCES exchange.c hop.c outflow.c parser.c server.c sse.c tls.c
                                 url.c websocket.c
              LINK space_base space_crypto space_loop space_ws_codec PkgConfig::libssl ${llhttp})

space_test(test_http_parser SOURCES tests/test_parser.c LINK space_http)
space_test(test_http_server SOURCES tests/test_server.c LINK space_http)
space_test(test_url SOURCES tests/test_url.c LINK space_http)
space_fuzzer(fuzz_http SOURCES tests/fuzz_http.c LINK space_http)
space_fuzzer(fuzz_url SOURCES tests/fuzz_url.c LINK space_http)
space_test(test_http_response SOURCES tests/test_response.c LINK space_http)
space_fuzzer(fuzz_http_response SOURCES tests/fuzz_response.c LINK space_http)
space_test(test_ws_codec SOURCES tests/test_ws_codec.c LINK space_ws_codec)
space_fuzzer(fuzz_ws_codec SOURCES tests/fuzz_ws_codec.c LINK space_ws_codec)
