/* Names of images in registries, and the challenges by which registries ask for a login. */
#pragma once

#include "base/id.h"
#include "base/mem.h"

#define REGISTRY_SIZE 262

struct reference {
    char registry[REGISTRY_SIZE]; /* HOST[:PORT], in lower case */
    char repository[256];
    char tag[129];            /* "latest" if it has neither this nor a digest */
    char sha256[DIGEST_SIZE]; /* or empty */
};

/* `fallback` is SPACE_DEFAULT_REGISTRY's value. Fails with ERR_INVALID. */
int reference_parse(const char *text, const char *fallback, struct reference *ret,
                    struct error *err);

/* Whether it is HOST[:PORT]. */
bool registry_is_valid(const char *text);

/* For the settings that list registries: NAME or NAME=REGISTRY, separated by commas. */
bool registry_list_is_valid(const char *list, bool has_values);
/* Returns what follows the registry's "=", "" if nothing does, or NULL. The caller frees it. */
char *registry_list_find(const char *list, const char *registry);

/* Zeroed is none. */
struct challenge {
    bool is_basic;
    char *realm, *service; /* a realm asks for a token from there */
};

/* Adds what a WWW-Authenticate header offers. What is malformed, or of another scheme, is skipped.
 */
void challenge_parse(const char *header, struct challenge *out);
void challenge_free(struct challenge *challenge);
