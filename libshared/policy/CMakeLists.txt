space_library(space_policy SOURCES document.c host.c index.c platform.c policy.c rule.c
              LINK space_json space_settings)
