space_library(space_privsep SOURCES privsep.c LINK space_loop)
space_library(space_privsep_helper SOURCES helper.c LINK space_settings)
