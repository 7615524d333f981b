#include "core/egress.h"

#include "base/log.h"
#include "base/text.h"
#include "broker.pb-c.h"
#include "core/explain.h"
#include "crypto/base64.h"
#include "rpc/rpc.h"

#include <string.h>

#define BROKER_TIMEOUT_MS 30000
#define PEM_LINE_BYTES 48

static int peek_decisions(const struct feed *feed, int limit, PGresult **ret, struct error *err)
{
    return core_query(
        "SELECT sequence AS position, json_build_object('sequence', sequence, 'at', rfc3339(at), "
        "    'protocol', protocol, 'host', host, 'port', port, 'allowed', allowed, 'rule', rule, "
        "    'reason', reason, 'message', message, 'method', method, 'path', path, 'count', count) "
        "  AS event "
        "FROM egress_events WHERE sandbox_id = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        DB_ARGS(feed->sandbox_id, DB_INT(feed->after), DB_INT(limit + 1)), ret, err);
}

int egress_open_feed(const char *org_id, const char *sandbox_id, int64_t after, struct feed *ret,
                     struct error *err)
{
    int r = feed_open_sandbox(org_id, sandbox_id, after, ret, err);
    if (r == 0)
        ret->peek = peek_decisions;
    return r;
}

int egress_suggest(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *network = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    /* A name that was smuggled in under another is no need of the workload's. */
    if (network_of_sandbox(org_id, sandbox_id, &network, err) < 0 ||
        core_query("SELECT DISTINCT host, protocol = 'udp' AS is_udp, port, path, "
                   "  protocol IN ('tls', 'https') AS is_tls, "
                   "  protocol IN ('tcp', 'udp') AND (allowed OR reason = 'unknown_protocol') AS "
                   "is_opaque "
                   "FROM egress_events "
                   "WHERE sandbox_id = $1 AND host <> '' AND reason <> 'host_mismatch' "
                   "ORDER BY host, is_udp, port, path",
                   DB_ARGS(sandbox_id), &rows, err) < 0)
        return error_failure(err->code);

    size_t count = (size_t)PQntuples(rows);
    AUTO_FREE struct attempt *attempts = xcalloc(count + 1, sizeof(*attempts));
    for (int i = 0; i < (int)count; i++) {
        text_copy(attempts[i].host, NAME_SIZE, db_text(rows, i, "host"));
        attempts[i].port = (uint16_t)db_int(rows, i, "port");
        attempts[i].transport = db_bool(rows, i, "is_udp") ? TRANSPORT_UDP : TRANSPORT_TCP;
        attempts[i].is_opaque = db_bool(rows, i, "is_opaque");
        attempts[i].is_tls = db_bool(rows, i, "is_tls");
        const char *path = db_text(rows, i, "path");
        attempts[i].path_length = strlen(path);
        attempts[i].path = path[0] ? path : NULL;
    }
    return explain_suggest(network, attempts, count, ret, err);
}

static json_t *to_pem(ProtobufCBinaryData der)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, "-----BEGIN CERTIFICATE-----\n");
    for (size_t at = 0; at < der.len; at += PEM_LINE_BYTES) {
        base64_encode(&text, der.data + at, MIN(der.len - at, PEM_LINE_BYTES));
        buf_puts(&text, "\n");
    }
    buf_puts(&text, "-----END CERTIFICATE-----\n");
    return json_string(text.data);
}

static int call_broker(const char *method, const void *request, json_t **ret, struct error *err)
{
    AUTO_MESSAGE Broker__Trust *trust = NULL;
    int r = rpc_call(core.broker, method, request, &trust, deadline_in(BROKER_TIMEOUT_MS), err);
    if (r < 0 && text_equal(err->reason, "wrong_master_key"))
        return err->code = ERR_PRECONDITION;
    if (r < 0 && error_is_transient(r)) {
        log_warn("the broker is unavailable", LOG_ERROR(err));
        return error_set(err, ERR_UNAVAILABLE, "the broker is unavailable");
    }
    if (r < 0)
        return r;
    *ret = json_array();
    for (size_t i = 0; i < trust->n_certificates; i++)
        json_array_append_new(*ret, to_pem(trust->certificates[i]));
    return 0;
}

int egress_get_trust(json_t **ret, struct error *err)
{
    return call_broker("GetTrust", NULL, ret, err);
}

int egress_rotate_ca(const char *org_id, const struct idempotency *idempotency, bool force,
                     json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT left($2, 32)::uuid AS id "
                       "WHERE $1 = (SELECT id FROM orgs ORDER BY created_at, id LIMIT 1)",
                       DB_ARGS(org_id, idempotency->key), &rows, err);
    if (r <= 0)
        return r < 0 ? r
                     : error_set(err, ERR_FORBIDDEN,
                                 "only the operator's organization may rotate the CA");
    Broker__RotateRequest request = BROKER__ROTATE_REQUEST__INIT;
    request.id = (char *)db_text(rows, 0, "id");
    request.force = force;
    return call_broker("Rotate", &request, ret, err);
}
