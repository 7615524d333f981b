space_library(space_aws SOURCES key.c source.c
              LINK space_json Threads::Threads PkgConfig::libcurl)

space_checks(aws tests LINK space_aws)
