/* What a TLS ClientHello says about where it is going. It does no I/O. */
#pragma once

#include "policy/host.h"

#define HELLO_BYTES_MAX 32768 /* with the headers of its records */
#define HELLO_ALPN_MAX 256

struct hello {
    char name[NAME_SIZE];         /* canonical; "" if there is none */
    bool has_ech;                 /* the name may be a decoy */
    uint8_t alpn[HELLO_ALPN_MAX]; /* the protocols that fit, each after its length */
    size_t alpn_length;
};

/* Takes all the bytes that have arrived so far, in any number of records. Returns 1 once the hello
 * is whole, and 0 until then. Fails with ERR_INVALID and the reason "malformed_hello" or
 * "bad_name". */
int hello_parse(const void *data, size_t length, struct hello *ret, struct error *err);

bool hello_offers(const struct hello *hello, const char *protocol);
