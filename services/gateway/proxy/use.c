#include "proxy/use.h"

#include "base/text.h"

#include <string.h>

void use_copy(struct use *to, const struct use *from)
{
    *to = *from;
    credentials_share(to->credentials);
}

void use_free(struct use *use)
{
    credentials_release(&use->credentials);
}

int use_compare(const void *left, const void *right)
{
    const struct use *a = left, *b = right;
    int order = memcmp(a->headers, b->headers, sizeof(a->headers));
    return order ?: strcmp(a->method, b->method) ?: strcmp(a->host, b->host);
}

Broker__Use *use_describe(const struct use *use, const char *path, struct use_message *message)
{
    for (size_t i = 0; i < use->count; i++) {
        broker__secret_name__init(&message->names[i]);
        message->names[i].id = (char *)(use->headers[i]->reference_id ?: "");
        message->names[i].name = (char *)(use->headers[i]->secret_name ?: "");
        message->pointers[i] = &message->names[i];
    }
    text_copy(message->path, MIN(sizeof(message->path), strcspn(path, "?#") + 1), path);
    text_sanitize(message->path);

    const struct credential_rule *rule = use->headers[0]->rule;
    broker__use__init(&message->use);
    message->use.sandbox_id = (char *)use->sandbox_id;
    message->use.secrets = message->pointers;
    message->use.n_secrets = use->count;
    message->use.host = (char *)use->host;
    message->use.port = rule->port;
    message->use.method = (char *)use->method;
    message->use.path = message->path;
    message->use.rule = (char *)rule->id;
    return &message->use;
}
