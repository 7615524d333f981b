/* The calls of protos/guest_ports.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

#define PORT_CONNECTIONS_MAX 256

/* Sends its own replies. A failure is sent by the caller, as a last Reply. Yields. */
int ports_answer(int fd, const Guest__PortCall *call, struct error *err);
