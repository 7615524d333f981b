space_library(space_settings SOURCES settings.c LINK space_base)
