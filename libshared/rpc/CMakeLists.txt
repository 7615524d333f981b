find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)
space_library(space_rpc SOURCES access.c bridge.c client.c keyset.c health.c peer.c server.c
                                tls.c
              LINK space_crypto space_loop space_metrics space_protos ${GRPC_LIBRARY} ${GPR_LIBRARY})

space_test(test_rpc SOURCES tests/test_rpc.c LINK space_rpc)
