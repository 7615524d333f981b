/* A policy as its user wrote it, checked. Private to this library. */
#pragma once

#include "policy/rule.h"

enum interception {
    INTERCEPT_NAME_RULES, /* tls_interception is omitted */
    INTERCEPT_ON,
    INTERCEPT_OFF,
};

/* Zeroed, it denies all. */
struct document {
    bool default_allow;
    bool allow_wins;     /* its allows override its denies */
    const json_t *notes; /* borrowed from the input, or NULL */
    enum interception interception;
    struct rules allow, deny, exemptions;
    struct credentials *credentials; /* or NULL */
};

/* Fills a zeroed document, which must be freed after a failure too. */
int document_read(const json_t *input, struct document *document, struct error *err);
void document_free(struct document *document);
