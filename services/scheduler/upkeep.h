/* The chores that look after nodes: they compare each registered node with PostgreSQL, queue the
 * moves of drains, and count. */
#pragma once

void upkeep_start(void);
