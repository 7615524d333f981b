/* Each returns the exit code, or an error. */
#pragma once

#include "stack/options.h"

int ops_backup(const struct options *options, struct error *err);
int ops_restore(const struct options *options, struct error *err);
int ops_check_upgrade(const struct options *options, struct error *err);
