/* A guest's TCP connections. */
#pragma once

/* A coroutine that accepts those of a binding, and gives each a coroutine of its own. */
void tcp_serve(void *binding);
