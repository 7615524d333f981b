/* Addresses as settings give them: "unix:/path", "host:port" or "[v6]:port". */
#pragma once

#include "base/error.h"

struct address {
    char path[108]; /* empty unless it is a unix socket */
    char host[256];
    uint16_t port;
};

int address_parse(const char *text, struct address *ret, struct error *err);
