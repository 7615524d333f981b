/* Warms what a first command needs: the guest's page cache, and an emulator's translations. */
#pragma once

#include <stdbool.h>

/* Runs trivial commands as real ones are run. Those that cannot run are left out. Yields. */
void warm_up(bool thorough);
