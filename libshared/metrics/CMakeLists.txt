space_library(space_metrics SOURCES metrics.c LINK space_base)
