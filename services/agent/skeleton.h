/* /run is memory, but images and their build steps leave directories there that a server needs,
 * such as /run/postgresql. So its directories, without their files, are carried to and from the
 * disk. */
#pragma once

#include "base/error.h"

/* Gives `to_fd` the directories below `from_fd`, with their owners and modes, but for the agent's
 * own. It follows no symlink, enters no mount, and fails beyond a fixed count or depth. */
int skeleton_copy(int from_fd, int to_fd, struct error *err);
