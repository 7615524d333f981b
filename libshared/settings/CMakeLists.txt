space_library(space_settings SOURCES settings.c LINK space_base)

space_test(test_settings SOURCES tests/test_settings.c LINK space_settings)
