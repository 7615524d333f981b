/* Idle rules and periodic snapshots. Their times are in PostgreSQL, and nothing is kept here. */
#pragma once

void timers_start(void);
