/* Requests on a tenant's behalf, under the gateway's rules for addresses. Calls block.
 *
 * libcurl neither resolves nor follows anything. Each hop's name is looked up here, each address is
 * judged, and libcurl is told which one to connect to. */
#pragma once

#include "task.h"

#include "base/buf.h"
#include "import/reference.h"
#include "policy/policy.h"

/* Call it as root, before there are threads. */
int web_load(struct error *err);
void web_unload(void);

struct web;

/* Borrows both. */
struct web *web_new(struct task *task, const struct policy *policy);
/* Accepts NULL. */
void web_free(struct web *web);

struct aws_call {
    const char *region, *service, *target;
    const char *key_id, *secret;
};

struct web_request {
    const char *url;
    bool allows_plain; /* http:// too, at any hop */
    /* Optional. `authorization` goes only to the URL's own origin. */
    const char *accept, *authorization;
    /* Optional. Makes it a signed POST of AWS's JSON protocol, which follows no redirect. */
    const struct aws_call *aws;
    /* Gets the body of a 200, piece by piece. */
    int (*keep)(void *arg, const void *data, size_t length, struct error *err);
    void *arg;
};

/* Zeroed is empty. */
struct web_reply {
    long status;
    struct buf problem;         /* the start of any other status's body */
    struct challenge challenge; /* of a 401 from the URL's own origin */
};

void web_reply_free(struct web_reply *reply);

/* Succeeds with any status but a redirect that it follows. Fails with ERR_FORBIDDEN for an address
 * that may not be dialled, with ERR_UNAVAILABLE if trying again may help, and with what `keep`
 * fails with. An error names the host, but never the rest of a URL, which may be a secret. */
int web_get(struct web *web, const struct web_request *request, struct web_reply *out,
            struct error *err);
