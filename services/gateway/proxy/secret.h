/* A secret in the form that one header carries it. It is shared by counting, and wiped at the end.
 */
#pragma once

#include "policy/credential.h"
#include "proxy/mask.h"

#define SECRET_MAX KIB(16)

struct secret {
    char *field; /* the header's value */
    /* The forms in which it may come back. */
    struct needle *needles[3];
    size_t needle_count;
    size_t footprint_bytes;
    unsigned references;
};

/* White space around the value is dropped. Fails with ERR_INVALID if no header can carry it; the
 * message has nothing of the value. */
int secret_new(const struct credential_header *header, const char *value, size_t length,
               struct secret **ret, struct error *err);
struct secret *secret_share(struct secret *secret);
/* Accepts a pointer to NULL. */
void secret_release(struct secret **secret);
