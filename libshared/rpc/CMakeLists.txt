find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)
space_library(space_rpc SOURCES access.c bridge.c client.c keyset.c health.c peer.c server.c
                                tls.c
              LINK space_crypto space_loop space_metrics space_protos ${GRPC_LIBRARY} ${GPR_LIBRARY})

# The namespace of the Abseil that gRPC was built with, as C++ mangles it; see bridge.c.
file(STRINGS ${GRPC_LIBRARY} abseil_symbol REGEX "^_ZN4absl.*5Mutex4LockEv$" LIMIT_COUNT 1)
string(REGEX REPLACE "5Mutex4LockEv$" "" abseil_prefix "${abseil_symbol}")
set_source_files_properties(bridge.c PROPERTIES COMPILE_DEFINITIONS ABSEIL_PREFIX="${abseil_prefix}")

space_test(test_rpc SOURCES tests/test_rpc.c LINK space_rpc)
