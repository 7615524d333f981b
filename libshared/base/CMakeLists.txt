space_library(space_base SOURCES address.c buf.c clock.c error.c fs.c id.c log.c mem.c text.c)
