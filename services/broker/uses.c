/* A use takes two statements. The first finds the secrets, and the broker then opens or fetches
 * their values. The second charges the rate limits and writes the audit rows, in one commit. Only
 * then do values leave this process, except on a lease, whose uses the gateway reports.
 * Nothing that PostgreSQL said is kept from one call to the
 * next, so a change holds for every call that starts after it. */
#include "uses.h"

#include "base/id.h"
#include "base/log.h"
#include "base/message.h"
#include "clean.h"
#include "envelope.h"
#include "metrics/metrics.h"
#include "outside.h"
#include "policy/host.h"

#define SECRETS_MAX 16
#define REPORTS_MAX 1000
#define GRANT_LIFE_MS 750
#define SECRET_NAME_SIZE 129
#define RULE_ID_SIZE 257
#define LOOKS_MAX 3

METRIC_COUNTER(decisions, "space_secret_decisions_total",
               "Gateways' requests for secrets: granted, or the reason for the refusal.", "result");

static const struct refusal {
    const char *reason;
    uint32_t status;
    const char *words;
} refusals[] = {
    {"secret_not_found", 403, "does not exist, or is not for this sandbox"},
    {"secret_revoked", 403, "has been revoked"},
    {"secret_expired", 403, "has expired"},
    {"host_not_allowed", 403, "may not be sent to this host"},
    {"secret_unreadable", 403, "cannot be decrypted, and needs a new value"},
    {"locator_not_permitted", 403, "lies where the operator does not permit"},
    {"secret_missing", 403, "is missing from its store, or is withheld or unusable there"},
    {"store_unavailable", 503, "is in a store that cannot be reached"},
    {"wrong_master_key", 503, "is under a master key that the broker lacks"},
    {"rate_limited", 429, "is over its rate limit"},
    {"sandbox_rate_limited", 429, "is not sent: this sandbox is over its rate limit"},
};

static int describe_use(const Broker__Use *use, json_t **ret, struct error *err)
{
    if (!use || !uuid_is_valid(use->sandbox_id) || use->n_secrets == 0 ||
        use->n_secrets > SECRETS_MAX)
        return error_set(err, ERR_INVALID, "a use needs a sandbox's UUID and 1 to %d secrets",
                         SECRETS_MAX);
    AUTO_JSON json_t *secrets = json_array();
    for (size_t i = 0; i < use->n_secrets; i++) {
        const Broker__SecretName *secret = use->secrets[i];
        if (*secret->id ? !uuid_is_valid(secret->id) || *secret->name : !*secret->name)
            return error_set(err, ERR_INVALID, "a secret needs either a UUID or a name");
        json_array_append_new(
            secrets, *secret->id
                         ? json_pack("{ss}", "id", secret->id)
                         : json_pack("{so}", "name", clean_text(secret->name, SECRET_NAME_SIZE)));
    }
    *ret =
        json_pack("{ss sO so si so so so}", "sandbox", use->sandbox_id, "secrets", secrets, "host",
                  clean_text(use->host, NAME_SIZE), "port", (int)MIN(use->port, UINT16_MAX),
                  "method", clean_text(use->method, TOKEN_SIZE), "path",
                  clean_text(use->path, TEXT_SIZE), "rule", clean_text(use->rule, RULE_ID_SIZE));
    return 0;
}

static void drop_values(Broker__Grant *grant)
{
    while (grant->n_values > 0) {
        ProtobufCBinaryData value = grant->values[--grant->n_values];
        secret_free(&(struct buf){.data = (char *)value.data, .capacity = value.len});
    }
}

void grant_free(Broker__Grant **grant)
{
    if (*grant)
        drop_values(*grant);
    message_free(take(grant));
}

static void refuse(Broker__Grant *grant, const Broker__SecretName *secret, const char *reason)
{
    const struct refusal *refusal = refusals;
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++)
        if (text_equal(refusals[i].reason, reason))
            refusal = &refusals[i];
    drop_values(grant);
    grant->status = refusal->status;
    grant->reason = xstrdup(refusal->reason);
    grant->message =
        xasprintf("the secret %.128s %s", *secret->id ? secret->id : secret->name, refusal->words);
}

/* Returns NULL, or the reason for a refusal. */
static const char *open_stored(const struct keyring *ring, const PGresult *rows, int row,
                               struct buf *ret)
{
    struct owner owner = {db_text(rows, row, "org_id"), db_text(rows, row, "id")};
    const struct master_key *key = NULL;
    struct error err;
    if (!db_text(rows, row, "key_id"))
        return "secret_unreadable";
    if (keyring_find(ring, db_text(rows, row, "key_id"), &key, &err) == 0 &&
        envelope_open(&key->key, owner, db_text(rows, row, "sealed_key"),
                      db_text(rows, row, "sealed_value"), ret, &err) == 0)
        return NULL;
    log_error("cannot open a secret", LOG_ERROR(&err));
    return key ? "secret_unreadable" : "wrong_master_key";
}

/* The same for one in an outside store. */
static const char *fetch(const PGresult *rows, int row, const char *host, struct buf *ret,
                         bool *waited)
{
    const struct reference reference = {
        .org_id = db_text(rows, row, "org_id"),
        .id = db_text(rows, row, "id"),
        .version = db_text(rows, row, "version"),
        .provider = db_text(rows, row, "provider"),
        .locator = db_text(rows, row, "locator"),
        .field = db_text(rows, row, "field"),
    };
    struct error err;
    int result = outside_get(&reference, host, ret, &err);
    *waited |= result > 0;
    if (result >= 0)
        return NULL;
    if (result == ERR_NOT_FOUND)
        return "secret_missing";
    if (text_equal(err.reason, REASON_HOST_NOT_ALLOWED))
        return REASON_HOST_NOT_ALLOWED;
    return result == ERR_UNAVAILABLE ? "store_unavailable" : "locator_not_permitted";
}

/* Fills in the values or a refusal, and notes in `use` what each name was found to mean. Returns 1
 * if the values took a wait, during which the secrets may have changed. */
static int look_up(struct db *db, const struct keyring *ring, const Broker__Use *request,
                   json_t *use, Broker__Grant *grant, struct error *err)
{
    AUTO_FREE char *text = json_format(use);
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(db,
                         "SELECT (secret).*, refusal, to_jsonb(limited) AS limited,"
                         " floor(extract(epoch FROM (secret).expires_at - now()) * 1000) AS left_ms"
                         " FROM find_secrets($1)",
                         DB_ARGS(text), &rows, err);
    if (count < 0)
        return error_wrap(err, "find secrets");
    if ((size_t)count != request->n_secrets)
        return error_set(err, ERR_INTERNAL, "find_secrets() gave %d rows", count);

    bool waited = false;
    drop_values(grant);
    for (int row = 0; row < count; row++) {
        json_t *secret = json_array_get(json_object_get(use, "secrets"), (size_t)row);
        json_object_set_new(secret, "found", json_text(db_text(rows, row, "id")));
        json_object_set_new(secret, "version", json_integer(db_int(rows, row, "version")));
        json_object_set_new(secret, "limited",
                            json_loads(db_text(rows, row, "limited") ?: "[]", 0, NULL));
        if (db_text(rows, row, "left_ms"))
            grant->valid_ms = (uint32_t)MAX(MIN(grant->valid_ms, db_int(rows, row, "left_ms")), 0);
        if (grant->status)
            continue;

        AUTO_SECRET struct buf value = {0};
        const char *reason = db_text(rows, row, "refusal");
        if (!reason && db_text(rows, row, "locator"))
            reason = fetch(rows, row, request->host, &value, &waited);
        else if (!reason)
            reason = open_stored(ring, rows, row, &value);
        if (reason) {
            refuse(grant, request->secrets[row], reason);
            continue;
        }
        size_t length = value.length;
        grant->values[grant->n_values++] =
            (ProtobufCBinaryData){length, (uint8_t *)buf_take(&value)};
    }
    return waited && !grant->status;
}

static int record(struct db *db, const Broker__UseRequest *request, const json_t *use,
                  Broker__Grant *grant, struct error *err)
{
    AUTO_FREE char *text = json_format(use);
    AUTO_ROWS PGresult *rows = NULL;
    if (db_query(db, "SELECT * FROM use_secrets($1, $2, nullif($3, ''), $4, $5)",
                 DB_ARGS(text, grant->id, grant->reason, DB_INT(request->sandbox_requests),
                         DB_INT(request->sandbox_period_s)),
                 &rows, err) < 0)
        return error_wrap(err, "record the use of a secret");

    if (!grant->status && db_text(rows, 0, "refusal")) {
        int64_t wait_ms = db_int(rows, 0, "wait_ms");
        refuse(grant, request->use->secrets[db_int(rows, 0, "culprit")],
               db_text(rows, 0, "refusal"));
        grant->retry_after_s = (uint32_t)MAX((wait_ms + 999) / 1000, 1);
        grant->valid_ms = (uint32_t)MIN(grant->valid_ms, wait_ms);
    }
    return 0;
}

/* Makes the grant a lease, unless a limit has to count each use. */
static bool lease(const Broker__UseRequest *request, const json_t *use, Broker__Grant *grant)
{
    if (!request->may_lease || request->sandbox_requests || grant->status)
        return false;
    const json_t *secrets = json_object_get(use, "secrets");
    for (size_t i = 0; i < grant->n_values; i++)
        if (json_array_size(json_object_get(json_array_get(secrets, i), "limited")) > 0)
            return false;
    grant->leased = xcalloc(SECRETS_MAX, sizeof(Broker__SecretVersion *));
    for (size_t i = 0; i < grant->n_values; i++) {
        const json_t *secret = json_array_get(secrets, i);
        Broker__SecretVersion *found = xmalloc(sizeof(*found));
        broker__secret_version__init(found);
        found->id = xstrdup(json_string_value(json_object_get(secret, "found")));
        found->version = (uint32_t)json_integer_value(json_object_get(secret, "version"));
        grant->leased[grant->n_leased++] = found;
    }
    return true;
}

int uses_grant(struct db *db, const struct keyring *ring, const Broker__UseRequest *request,
               Broker__Grant **ret, struct error *err)
{
    AUTO_JSON json_t *use = NULL;
    if (describe_use(request->use, &use, err) < 0)
        return error_failure(err->code);
    if (request->sandbox_requests && !request->sandbox_period_s)
        return error_set(err, ERR_INVALID, "a sandbox's limit needs a period");

    AUTO(grant_free) Broker__Grant *grant = xmalloc(sizeof(*grant));
    broker__grant__init(grant);
    grant->values = xcalloc(SECRETS_MAX, sizeof(*grant->values));
    grant->valid_ms = GRANT_LIFE_MS;
    grant->id = xmalloc(UUID_SIZE);
    uuid_generate(grant->id);

    int result = 1;
    for (int look = 0; look < LOOKS_MAX && result > 0; look++)
        result = look_up(db, ring, request->use, use, grant, err);
    if (result > 0)
        refuse(grant, request->use->secrets[0], "store_unavailable");
    if (result >= 0 && !lease(request, use, grant)) {
        if (request->is_renewal)
            drop_values(grant);
        else
            result = record(db, request, use, grant, err);
    }
    if (result < 0) {
        metric_add(&decisions, 1, "failed");
        return error_failure(err->code);
    }
    metric_add(&decisions, 1, grant->status ? grant->reason : "granted");
    *ret = take(&grant);
    return 0;
}

static int add_leased_use(json_t *leases, const Broker__UseReport *report, struct error *err)
{
    if (!report->use || !uuid_is_valid(report->grant_id))
        return error_set(err, ERR_INVALID, "a use needs its lease's UUID");
    json_t *use = json_object_get(leases, report->grant_id);
    if (!use) {
        if (describe_use(report->use, &use, err) < 0)
            return error_failure(err->code);
        json_object_set_new(leases, report->grant_id, use);
        json_object_set_new(use, "uses", json_array());
        for (size_t i = 0; i < report->use->n_secrets; i++) {
            const Broker__SecretVersion *found = report->use->secrets[i]->found;
            if (!found || !uuid_is_valid(found->id))
                return error_set(err, ERR_INVALID, "a use needs the UUIDs of its secrets");
            json_object_update_new(
                json_array_get(json_object_get(use, "secrets"), i),
                json_pack("{ss sI}", "found", found->id, "version", (json_int_t)found->version));
        }
    }
    json_array_append_new(json_object_get(use, "uses"),
                          json_pack("{so so}", "path", clean_text(report->use->path, TEXT_SIZE),
                                    "gateway_time", clean_time(report->unix_ms)));
    return 0;
}

int uses_report(struct db *db, const Broker__UseReportList *list, struct error *err)
{
    if (!uuid_is_valid(list->batch_id) || list->n_reports > REPORTS_MAX)
        return error_set(err, ERR_INVALID, "a list needs a UUID, and at most %d reports",
                         REPORTS_MAX);
    AUTO_JSON json_t *reports = json_array();
    AUTO_JSON json_t *leases = json_object();
    for (size_t i = 0; i < list->n_reports; i++) {
        const Broker__UseReport *report = list->reports[i];
        if (!*report->reason) {
            if (add_leased_use(leases, report, err) < 0)
                return error_wrap(err, "reports[%zu]", i);
            continue;
        }
        AUTO_JSON json_t *use = NULL;
        if (describe_use(report->use, &use, err) < 0)
            return error_wrap(err, "reports[%zu]", i);
        json_object_update_new(
            use, json_pack("{so si ss* so}", "reason", clean_text(report->reason, TOKEN_SIZE),
                           "count", (int)MIN(report->count, INT32_MAX), "grant",
                           uuid_is_valid(report->grant_id) ? report->grant_id : NULL, "at",
                           clean_time(report->unix_ms)));
        if (report->count > 0)
            json_array_append(reports, use);
    }
    AUTO_FREE char *text = json_format(reports);
    AUTO_FREE char *leased = json_format(leases);
    if (db_query(db, "SELECT report_secret_uses($1, $2, $3)", DB_ARGS(list->batch_id, text, leased),
                 NULL, err) < 0)
        return error_wrap(err, "record the uses of secrets");
    return 0;
}

int uses_check(struct db *db, const Broker__UseList *list, Broker__UseVerdicts **ret,
               struct error *err)
{
    if (list->n_uses > REPORTS_MAX)
        return error_set(err, ERR_INVALID, "a list may have at most %d uses", REPORTS_MAX);
    AUTO_JSON json_t *uses = json_array();
    for (size_t i = 0; i < list->n_uses; i++) {
        json_t *use = NULL;
        if (describe_use(list->uses[i], &use, err) < 0)
            return error_wrap(err, "uses[%zu]", i);
        json_array_append_new(uses, use);
    }
    AUTO_FREE char *text = json_format(uses);
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(db,
                         "SELECT (SELECT refusal FROM find_secrets(item) WHERE refusal IS NOT NULL"
                         "  LIMIT 1) AS reason"
                         " FROM jsonb_array_elements($1) WITH ORDINALITY AS u (item, n) ORDER BY n",
                         DB_ARGS(text), &rows, err);
    if (count < 0)
        return error_wrap(err, "check the uses of secrets");

    Broker__UseVerdicts *verdicts = xmalloc(sizeof(*verdicts));
    broker__use_verdicts__init(verdicts);
    verdicts->reasons = xcalloc((size_t)count + 1, sizeof(*verdicts->reasons));
    for (int row = 0; row < count; row++)
        verdicts->reasons[verdicts->n_reasons++] = xstrdup(db_text(rows, row, "reason") ?: "");
    *ret = verdicts;
    return 0;
}

int uses_sweep(struct db *db, struct error *err)
{
    int result = db_query(db,
                          "WITH reports AS (DELETE FROM secret_reports"
                          "  WHERE at < now() - interval '1 day')"
                          " DELETE FROM rate_buckets WHERE id IN (SELECT id FROM rate_buckets"
                          "  WHERE at < now() - interval '31 days' FOR UPDATE SKIP LOCKED)",
                          DB_NO_ARGS, NULL, err);
    if (result >= 0)
        result = db_query(db, "SELECT sweep_rule_secrets()", DB_NO_ARGS, NULL, err);
    /* As long as the audit log names them, by default. A reference's request_id is kept for good.
     */
    if (result >= 0)
        result = db_query(db,
                          "DELETE FROM credentials WHERE id IN (SELECT id FROM credentials"
                          "  WHERE revoked_at < now() - interval '400 days' AND request_key IS NULL"
                          "  FOR UPDATE SKIP LOCKED)",
                          DB_NO_ARGS, NULL, err);
    return MIN(result, 0);
}
