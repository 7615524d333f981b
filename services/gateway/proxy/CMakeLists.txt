# The parsers, which touch no socket.
space_library(gateway_proxy_text SOURCES authority.c forward.c hello.c reply.c sniff.c
              LINK space_http space_policy)
target_include_directories(gateway_proxy_text PUBLIC ..)

# Whatever links this provides flow.h.
space_library(gateway_proxy
              SOURCES admit.c fields.c http1.c http2.c leaves.c proxy.c relay.c session.c streams.c
                      tls.c wire.c
              LINK gateway_proxy_text space_metrics space_protos space_rpc space_settings
                   PkgConfig::libevent_core PkgConfig::libnghttp2 PkgConfig::libssl
                   PkgConfig::libcrypto)
