/* A policy's `network_credential_rules`: which secret goes into which header of which requests.
 * They name secrets and hold none. Nothing here yields. */
#pragma once

#include "policy/host.h"
#include "json/json.h"

#define CREDENTIAL_RULES_MAX 128
/* Different headers and their further parts, for one host and port. */
#define CREDENTIAL_HEADERS_MAX 8
/* Starts the name of a secret that holds a header rule's own value. No user can give such a name.
 */
#define RULE_SECRET_PREFIX "header:"
/* Ends that name if the value was given for a header that holds no secrets. */
#define RULE_SECRET_PLAIN ":plain"

enum credential_format {
    CREDENTIAL_RAW, /* after `prefix`, if there is one */
    CREDENTIAL_BEARER,
    CREDENTIAL_BASIC, /* the password of `username`; with none, the secret is "user:password" */
};

/* Here and below, text that was not given is NULL. */
struct credential_header {
    const struct credential_rule *rule;
    const char *name;                       /* in lower case */
    const char *reference_id, *secret_name; /* one of them */
    enum credential_format format;
    const char *prefix, *suffix, *username;
    bool continues; /* it is appended to the value of the binding before it */
    /* A SHA-256 digest. Unless the guest sent the header with that value, it is only removed. */
    const char *if_sent;
};

struct credential_rule {
    const char *id;
    const char *host; /* a name, or "*." and what the names end with */
    uint16_t port;
    char *normal_prefix;
    const json_t *methods; /* NULL stands for all but TRACE */
    struct credential_header *headers;
    size_t header_count;
    const json_t *canonical;
};

/* It never changes, and is shared by counting, so a request can keep it while a policy is replaced.
 */
struct credentials {
    struct credential_rule *rules;
    size_t count;
    /* Over all of the sandbox's uses; 0 if there is no limit. */
    uint32_t limit_requests, limit_seconds;
    /* The canonical policy's members that say all this. */
    json_t *canonical;
    unsigned references;
};

/* Reads them from a policy as it was written. *ret is NULL if it has neither rules nor a limit.
 * Fails with ERR_INVALID, naming the place. */
int credentials_read(const json_t *policy, struct credentials **ret, struct error *err);

/* All that follow accept NULL for `credentials`. */
struct credentials *credentials_share(struct credentials *credentials);
void credentials_release(struct credentials **credentials);

bool credentials_cover(const struct credentials *credentials, const char *host, uint16_t port);
/* Whether one of the rules says just the same as this one. */
bool credentials_have_rule(const struct credentials *credentials,
                           const struct credential_rule *rule);

/* The headers that a request gets, each from the first rule that matches, and each followed by its
 * further parts. Of the rules for the port, only those count whose host fits best: the name itself,
 * else the longest wildcard. `path` is as it is sent, and may have a query. A NULL method stands
 * for any. Returns their number. */
size_t credentials_match(const struct credentials *credentials, const char *host, uint16_t port,
                         const char *method, const char *path,
                         const struct credential_header *ret[CREDENTIAL_HEADERS_MAX]);
