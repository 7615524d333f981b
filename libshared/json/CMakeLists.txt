space_library(space_json SOURCES json.c LINK space_base PkgConfig::jansson)
