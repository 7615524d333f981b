/* From --secret to a policy's credential rules. */
#pragma once

#include "client/client.h"

/* NAME[=VARIABLE][,header=NAME][,prefix=TEXT][,basic[=USER]][,host=HOST[:PORT]]...
 * [,path=PREFIX] */
struct injection {
    json_t *binding;      /* as in credential_header_bindings */
    json_t *destinations; /* an array, which is empty unless hosts were given */
    json_t *path_prefix;  /* or NULL */
};

/* Fills a zeroed one, which must be freed after a failure too. */
int injection_parse(const char *text, struct injection *injection, struct error *err);
void injection_free(struct injection *injection);

/* Adds a credential rule for each host, in place of an earlier one for that secret and host, and an
 * allow where the policy has none for the name. With no hosts given, asks for the secret's own.
 * `sandbox_id` is NULL for a sandbox that is yet to be made. */
int injection_add(struct client *client, const char *sandbox_id, const char *text, json_t *policy,
                  struct error *err);
