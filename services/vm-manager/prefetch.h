/* Reads a snapshot's memory into the page cache while its VMM starts. A new snapshot's file has
 * none of its pages cached, and the guest would otherwise wait for each in turn. */
#pragma once

#include "loop/loop.h"

/* Takes the descriptor of a memory file. End it with coro_stop(), once the guest has answered. */
struct coro *prefetch_start(int fd);
