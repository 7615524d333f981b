/* Reading one of a service's metrics. */
#pragma once

#include "units.h"

/* The value of a metric that has no labels, or 0 if the service does not tell within a second. */
double unit_metric(const struct stack *stack, enum unit_id unit, const char *name);
