space_library(space_guest SOURCES failure.c frame.c LINK space_loop space_protos)
