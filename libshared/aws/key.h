/* An access key for AWS, and the JSON in which a container credentials endpoint gives one out. */
#pragma once

#include "base/buf.h"

/* It owns its strings. Zeroed may be freed. */
struct aws_key {
    char *id, *secret;
    char *session_token; /* "" if the key is not a temporary one */
    int64_t expires_unix_ms;
};

/* The id and the token are then safe in a header. Fails with ERR_PROTOCOL, and quotes nothing. */
int aws_key_parse(const struct buf *json, struct aws_key *ret, struct error *err);

struct aws_key aws_key_copy(const struct aws_key *key);

/* Wipes, then frees. */
void aws_key_free(struct aws_key *key);
