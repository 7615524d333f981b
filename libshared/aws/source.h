/* Where a service gets its key for AWS: from its settings, or from the container credentials
 * endpoint that EKS Pod Identity provides.
 *
 * A key from the endpoint is replaced when half of its life is over. If that fails, it is used
 * until it expires, and the endpoint is asked at most once a second. */
#pragma once

#include "aws/key.h"

#define AWS_SOURCE_TIMEOUT_S 2L

struct aws_source;

/* NULL counts as empty. With an id the key is fixed, and the endpoint is ignored. */
struct aws_source_config {
    const char *id, *secret, *session_token;
    const char *url;
    const char *token_file; /* read for each request, and sent as Authorization */
};

/* Sends nothing, and borrows the strings. Plain HTTP is accepted only for loopback and for the
 * addresses of AWS's own agents. Call it before there are threads. */
int aws_source_open(const struct aws_source_config *config, struct aws_source **ret,
                    struct error *err);
/* Accepts NULL. */
void aws_source_close(struct aws_source *source);

/* The caller frees *ret. Fails with ERR_UNAVAILABLE. Blocks for up to AWS_SOURCE_TIMEOUT_S; any
 * thread may call it. */
int aws_source_get(struct aws_source *source, struct aws_key *ret, struct error *err);
