/* Deciding a gateway's requests for secrets, and recording them. As in protos/broker.proto.
 * Every call but grant_free() yields. */
#pragma once

#include "broker.pb-c.h"
#include "db/db.h"
#include "keyring.h"

int uses_grant(struct db *db, const struct keyring *ring, const Broker__UseRequest *request,
               Broker__Grant **ret, struct error *err);
/* Wipes the values. */
void grant_free(Broker__Grant **grant);

int uses_report(struct db *db, const Broker__UseReportList *list, struct error *err);
int uses_check(struct db *db, const Broker__UseList *list, Broker__UseVerdicts **ret,
               struct error *err);

/* Removes idle rate limits, the ids of old reports, and secrets that are long out of use. */
int uses_sweep(struct db *db, struct error *err);
