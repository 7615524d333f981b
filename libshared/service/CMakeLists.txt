space_library(space_service SOURCES identity.c seccomp.c service.c
              LINK space_http space_rpc space_settings PkgConfig::libseccomp)
