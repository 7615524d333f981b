/* A guest's UDP: queries for the name server, and flows to the destinations that are allowed. */
#pragma once

/* A coroutine that reads a binding's datagrams. */
void udp_serve(void *binding);
