space_library(space_metrics SOURCES metrics.c LINK space_base)

space_test(test_metrics SOURCES tests/test_metrics.c LINK space_metrics)
