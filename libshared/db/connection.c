#include "db/connection.h"

#include "base/log.h"
#include "base/text.h"

#include <assert.h>
#include <openssl/ssl.h>
#include <string.h>

#define CONNECT_TIMEOUT_MS 5000
/* Above the server's statement_timeout, so that only a dead server reaches it. */
#define REPLY_TIMEOUT_MS 35000

struct connection {
    PGconn *pg;
    const char **prepared; /* a statement's name is its index here */
    size_t prepared_count;
    bool owes_begin;
};

static int lost(const struct connection *connection, struct error *err)
{
    const char *message = PQerrorMessage(connection->pg);
    return error_set(err, ERR_UNAVAILABLE, "PostgreSQL is unavailable: %.*s",
                     (int)strcspn(message, "\n"), message);
}

static int wait_socket(struct connection *connection, int events, int64_t deadline,
                       struct error *err)
{
    int fd = PQsocket(connection->pg);
    if (fd < 0)
        return lost(connection, err);
    /* libpq may have taken only part of a TLS record, and the socket does not show the rest. */
    const SSL *ssl = PQsslStruct(connection->pg, "OpenSSL");
    if (ssl && (events & WAIT_READ) && SSL_pending(ssl) > 0)
        return 0;
    int result = coro_wait_fd(fd, events, deadline);
    if (result == ERR_TIMEOUT)
        return error_set(err, ERR_UNAVAILABLE, "PostgreSQL does not answer");
    return result < 0 ? wait_error(err, result, "PostgreSQL") : 0;
}

static void log_notice(UNUSED void *arg, const char *message)
{
    log_debug("notice from PostgreSQL", LOG_TEXT("notice", message));
}

struct start {
    const char *url;
    PGconn *pg;
};

/* Blocks while it looks up the host. */
static int start_connecting(void *arg)
{
    struct start *start = arg;
    const char *keys[] = {"client_encoding", "fallback_application_name", "dbname", NULL};
    const char *values[] = {"UTF8", "spaceport", start->url, NULL};
    start->pg = PQconnectStartParams(keys, values, 1);
    return 0;
}

static void warn_if_unverified(PGconn *pg)
{
    static bool checked;
    const char *address = PQhostaddr(pg);
    if (checked || !*address || text_after(address, "127.") || text_equal(address, "::1"))
        return;
    checked = true;
    PQconninfoOption *options = PQconninfo(pg);
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        if (text_equal(option->keyword, "sslmode") && !text_after(option->val ?: "", "verify-"))
            log_warn("PostgreSQL is not verified: put sslmode=verify-full and sslrootcert in "
                     "SPACE_DATABASE_URL");
    PQconninfoFree(options);
}

static int finish_connecting(struct connection *connection, struct error *err)
{
    int64_t deadline = deadline_in(CONNECT_TIMEOUT_MS);
    for (PostgresPollingStatusType state = PGRES_POLLING_WRITING; state != PGRES_POLLING_OK;
         state = PQconnectPoll(connection->pg)) {
        if (state == PGRES_POLLING_FAILED || PQstatus(connection->pg) == CONNECTION_BAD)
            return lost(connection, err);
        int events = state == PGRES_POLLING_READING ? WAIT_READ : WAIT_WRITE;
        int result = wait_socket(connection, events, deadline, err);
        if (result < 0)
            return result;
    }
    warn_if_unverified(connection->pg);
    PQsetnonblocking(connection->pg, 1);
    PQsetNoticeProcessor(connection->pg, log_notice, NULL);
    return connection_script(connection,
                             "SET statement_timeout = '30s';"
                             "SET idle_in_transaction_session_timeout = '60s'",
                             deadline, err);
}

int connection_open(const char *url, struct connection **ret, struct error *err)
{
    struct start start = {.url = url};
    loop_offload(start_connecting, &start);
    struct connection *connection = xcalloc(1, sizeof(*connection));
    connection->pg = start.pg;
    int result = finish_connecting(connection, err);
    if (result < 0) {
        connection_close(connection);
        return result;
    }
    *ret = connection;
    return 0;
}

void connection_close(struct connection *connection)
{
    if (!connection)
        return;
    PQfinish(connection->pg);
    free(connection->prepared);
    free(connection);
}

bool connection_is_reusable(struct connection *connection)
{
    /* A server that stops sends a last message, and only the next read finds the end. */
    for (int reads = 0; reads < 2; reads++)
        if (!PQconsumeInput(connection->pg))
            return false;
    return PQtransactionStatus(connection->pg) == PQTRANS_IDLE &&
           PQpipelineStatus(connection->pg) == PQ_PIPELINE_OFF;
}

/* The primary message alone: the detail can quote a row, and with it a secret. */
static int statement_error(struct connection *connection, const PGresult *result, struct error *err)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!state || !message)
        return lost(connection, err);

    static const struct {
        const char *prefix;
        int code;
    } classes[] = {
        {"23505", ERR_CONFLICT}, {"22", ERR_INVALID},     {"08", ERR_UNAVAILABLE},
        {"40", ERR_UNAVAILABLE}, {"53", ERR_UNAVAILABLE}, {"57", ERR_UNAVAILABLE},
    };
    int code = ERR_INTERNAL;
    for (size_t i = 0; i < ARRAY_LEN(classes); i++)
        if (text_after(state, classes[i].prefix))
            code = classes[i].code;
    return error_set(err, code, "PostgreSQL: %s", message);
}

static int exchange_bytes(struct connection *connection, int64_t deadline, struct error *err)
{
    for (;;) {
        int unsent = PQflush(connection->pg);
        if (unsent < 0)
            return lost(connection, err);
        if (!unsent && !PQisBusy(connection->pg))
            return 0;
        int result = wait_socket(connection, WAIT_READ | (unsent ? WAIT_WRITE : 0), deadline, err);
        if (result < 0)
            return result;
        if (!PQconsumeInput(connection->pg))
            return lost(connection, err);
    }
}

/* Reads every result of what was sent, and keeps the last. */
static int collect(struct connection *connection, bool sent, int64_t deadline, PGresult **ret,
                   struct error *err)
{
    if (!sent)
        return lost(connection, err);

    bool shielded = coro_shield(true);
    AUTO_ROWS PGresult *last = NULL;
    int result = 0;
    /* In a pipeline a NULL follows each statement's results, and a sync all of them. */
    for (int nulls = 0; (result = exchange_bytes(connection, deadline, err)) == 0;) {
        AUTO_ROWS PGresult *next = PQgetResult(connection->pg);
        if (!next && PQpipelineStatus(connection->pg) == PQ_PIPELINE_OFF)
            break;
        if (!next && ++nulls > 2) {
            result = lost(connection, err);
            break;
        }
        ExecStatusType status = PQresultStatus(next);
        if (status == PGRES_PIPELINE_SYNC) {
            PQexitPipelineMode(connection->pg);
            break;
        }
        if (next && status != PGRES_PIPELINE_ABORTED) {
            PQclear(last);
            last = take(&next);
        }
    }
    coro_shield(shielded);
    if (result < 0)
        return result;

    ExecStatusType status = PQresultStatus(last);
    if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK)
        return statement_error(connection, last, err);
    uint64_t count = PQntuples(last);
    if (status == PGRES_COMMAND_OK)
        text_to_u64(PQcmdTuples(last), INT32_MAX, &count);
    if (ret)
        *ret = take(&last);
    return (int)count;
}

int connection_query(struct connection *connection, const char *sql, struct db_args args,
                     PGresult **ret, struct error *err)
{
    /* An earlier statement was never answered. */
    if (PQpipelineStatus(connection->pg) != PQ_PIPELINE_OFF)
        return lost(connection, err);
    int64_t deadline = deadline_in(REPLY_TIMEOUT_MS);
    size_t index = 0;
    while (index < connection->prepared_count && connection->prepared[index] != sql)
        index++;
    char name[24];
    text_format(name, sizeof(name), "s%zu", index);

    if (index == connection->prepared_count) {
        bool sent = PQsendPrepare(connection->pg, name, sql, (int)args.count, NULL);
        int result = collect(connection, sent, deadline, NULL, err);
        if (result < 0)
            return result;
        connection->prepared = xreallocarray(connection->prepared, index + 1, sizeof(char *));
        connection->prepared[connection->prepared_count++] = sql;
    }
    PGconn *pg = connection->pg;
    bool begins = connection->owes_begin;
    connection->owes_begin = false;
    bool sent = (!begins || (PQenterPipelineMode(pg) &&
                             PQsendQueryParams(pg, "BEGIN", 0, NULL, NULL, NULL, NULL, 0))) &&
                PQsendQueryPrepared(pg, name, (int)args.count, args.values, NULL, NULL, 0) &&
                (!begins || PQpipelineSync(pg));
    return collect(connection, sent, deadline, ret, err);
}

void connection_begin(struct connection *connection)
{
    connection->owes_begin = true;
}

int connection_end(struct connection *connection, const char *sql, struct error *err)
{
    bool has_begun = !connection->owes_begin;
    connection->owes_begin = false;
    return has_begun ? connection_query(connection, sql, DB_NO_ARGS, NULL, err) : 0;
}

int connection_script(struct connection *connection, const char *sql, int64_t deadline,
                      struct error *err)
{
    assert(!connection->owes_begin);
    int result = collect(connection, PQsendQuery(connection->pg, sql), deadline, NULL, err);
    return MIN(result, 0);
}
