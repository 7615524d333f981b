/* What one request needs of the broker. */
#pragma once

#include "base/id.h"
#include "broker.pb-c.h"
#include "policy/credential.h"

#define USE_METHOD_SIZE 32
#define USE_PATH_SIZE 512

/* Fill a zeroed one. Each sandbox has its own compiled policy, so the headers of another sandbox,
 * or of an earlier policy, are never equal. */
struct use {
    struct credentials *credentials; /* shared; they own the headers */
    const struct credential_header *headers[CREDENTIAL_HEADERS_MAX];
    size_t count; /* at least 1 */
    char host[NAME_SIZE];
    char sandbox_id[UUID_SIZE];
    char method[USE_METHOD_SIZE];
};

void use_copy(struct use *to, const struct use *from);
void use_free(struct use *use);
/* For tsearch(): each is a use, or begins with one. */
int use_compare(const void *left, const void *right);

struct use_message {
    Broker__Use use;
    Broker__SecretName names[CREDENTIAL_HEADERS_MAX], *pointers[CREDENTIAL_HEADERS_MAX];
    char path[USE_PATH_SIZE];
};

/* Fills *message, which borrows from `use` and must not move. The path's query is left out. */
Broker__Use *use_describe(const struct use *use, const char *path, struct use_message *message);
