/* The migrations that this release has, in order. db_migrate() applies them. */
#pragma once

#include <stddef.h>

size_t db_migration_count(void);
const char *db_migration_name(size_t index);
