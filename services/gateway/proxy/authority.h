/* Where an HTTP request says that it is going: a host and perhaps a port. */
#pragma once

#include "policy/host.h"

#define AUTHORITY_TEXT_SIZE (NAME_SIZE + 6)

struct authority {
    char host[NAME_SIZE]; /* canonical; an IPv6 address has its brackets */
    bool is_address;
    uint16_t port; /* 0 if none is given */
};

/* Fails with ERR_INVALID. */
int authority_parse(const char *text, size_t length, struct authority *ret, struct error *err);
void authority_format(const struct authority *authority, char ret[AUTHORITY_TEXT_SIZE]);
