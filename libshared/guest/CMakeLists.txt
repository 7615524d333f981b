space_library(space_guest SOURCES frame.c LINK space_loop space_protos)
