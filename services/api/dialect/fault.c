#include "dialect/fault.h"

#include "base/text.h"
#include "core/login.h"

/* The first row that fits is used. */
static const struct row {
    int error;
    const char *reason; /* NULL fits any */
    int status[2];      /* by plane */
    const char *code[2];
    int retry_after_s; /* 0 if it is not retryable */
} rows[] = {
    {ERR_INVALID, NULL, {400, 400}, {"invalid_request", "invalid_request"}, 0},
    {ERR_UNSUPPORTED, NULL, {400, 400}, {"invalid_request", "invalid_request"}, 0},
    {ERR_TOO_LARGE, NULL, {413, 413}, {"invalid_request", "invalid_request"}, 0},
    {ERR_UNAUTHORIZED, NULL, {401, 401}, {"unauthorized", "unauthorized"}, 0},
    {ERR_FORBIDDEN, NULL, {403, 403}, {"forbidden", "forbidden"}, 0},
    {ERR_NOT_FOUND, NULL, {404, 404}, {"not_found", "not_found"}, 0},
    {ERR_CONFLICT, REASON_KEY_CONFLICT, {409, 409}, {"idempotency_conflict", "conflict"}, 0},
    {ERR_CONFLICT, NULL, {409, 409}, {"conflict", "conflict"}, 0},
    {ERR_PRECONDITION, NULL, {412, 400}, {"failed_precondition", "invalid_request"}, 0},
    {ERR_LIMIT, REASON_QUOTA, {429, 429}, {"quota_exceeded", "rate_limited"}, 0},
    {ERR_LIMIT, REASON_RATE, {429, 429}, {"rate_limited", "rate_limited"}, 1},
    {ERR_LIMIT, NULL, {429, 429}, {"rate_limited", "rate_limited"}, LOGIN_RETRY_S},
    {ERR_CAPACITY, "disk_full", {412, 400}, {"failed_precondition", "invalid_request"}, 0},
    {ERR_CAPACITY, NULL, {503, 503}, {"capacity_unavailable", "stream_unavailable"}, 2},
    {ERR_UNAVAILABLE, REASON_NOT_READY, {503, 503}, {"service_unavailable", "not_ready"}, 2},
    {ERR_UNAVAILABLE,
     REASON_NODE_AWAY,
     {503, 503},
     {"service_unavailable", "stream_unavailable"},
     1},
    {ERR_UNAVAILABLE, NULL, {503, 503}, {"service_unavailable", "service_unavailable"}, 1},
    {ERR_CANCELED, NULL, {503, 503}, {"service_unavailable", "service_unavailable"}, 1},
    {ERR_PROTOCOL, NULL, {500, 502}, {"internal", "upstream_error"}, 0},
};

struct fault fault_from(const struct error *err, enum plane plane)
{
    for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
        if (row->error != err->code || (row->reason && !text_equal(row->reason, err->reason)))
            continue;
        uint64_t status = (uint64_t)row->status[plane];
        text_to_u64(text_after(err->reason, "status=") ?: "", 599, &status);
        return (struct fault){(int)status, row->code[plane], err->message, row->retry_after_s > 0,
                              row->retry_after_s};
    }
    return (struct fault){500, "internal", "internal error; the api's log has the cause", true, 0};
}
