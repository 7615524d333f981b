/* The guests' name server. Whatever a guest sends to port 53, at any address, ends here. */
#pragma once

#include "binding.h"
#include "packets.h"

/* Answers in the background. Does not yield. */
void dns_serve_datagram(struct binding *binding, const struct ends *ends, const uint8_t *data,
                        size_t length);
/* Answers the queries of a TCP connection until it ends or rests. Yields. */
void dns_serve_stream(struct flow *flow);
