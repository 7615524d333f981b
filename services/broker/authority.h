/* The interception CA. PostgreSQL holds it, so any number of brokers with the same master key
 * agree. Every call yields. Replies are the caller's (AUTO_MESSAGE). */
#pragma once

#include "broker.pb-c.h"
#include "db/db.h"
#include "keyring.h"

struct authority;

/* Both arguments must outlive the result. */
struct authority *authority_new(struct db *db, const struct keyring *ring);
void authority_free(struct authority *authority);

/* Makes the first CA, or replaces one that is near its end. Fails if its key cannot be opened. */
int authority_maintain(struct authority *authority, struct error *err);

/* As in protos/broker.proto. While PostgreSQL is away the first two go by what it last said. */
int authority_trust(struct authority *authority, Broker__Trust **ret, struct error *err);
int authority_sign(struct authority *authority, const Broker__SignRequest *request,
                   Broker__Certificate **ret, struct error *err);
int authority_rotate(struct authority *authority, const char *id, bool force, struct error *err);
