/* What an administrator sees of an organization, and an operator of all: sandboxes, operations and
 * the audit log. */
#include "base/log.h"
#include "core/operation.h"
#include "http/outflow.h"
#include "native/routes/tenancy.h"
#include "native/tenancy_body.h"

#define EXPORT_BATCH 500

/* *ret is NULL for every organization. */
static int choose_org(const struct call *call, const char **ret, struct error *err)
{
    const char *asked = url_param(http_url(call->exchange), "org_id");
    bool is_operator = call->principal.platform_role == PLATFORM_OPERATOR;
    if (asked && !uuid_is_valid(asked))
        return error_set(err, ERR_INVALID, "`org_id` must be a UUID");
    if (asked && !is_operator && !text_equal(asked, call->org_id))
        return error_set(err, ERR_NOT_FOUND, "no such organization");
    *ret = is_operator ? asked : call->org_id;
    return 0;
}

int list_all_sandboxes(struct call *call, struct error *err)
{
    const char *org_id = NULL;
    return choose_org(call, &org_id, err) ?: reply_sandboxes(call, org_id, err);
}

int list_all_operations(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_ROWS PGresult *rows = NULL;
    const char *org_id = NULL;
    if (page_open(&page, call, "operations", uuid_is_valid, err) < 0 ||
        choose_org(call, &org_id, err) < 0 || operation_list(org_id, page.range, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++)
        page_add(&page, operation_at(rows, i).id, render_operation(rows, i));
    return page_reply(&page, call);
}

static int read_filter(const struct call *call, struct audit_filter *ret, struct error *err)
{
    return query_audit_filter(http_url(call->exchange), ret, err)
               ?: choose_org(call, &ret->org_id, err);
}

static json_t *render_event(const PGresult *rows, int row)
{
    json_t *event = json_loads(db_text(rows, row, "event"), 0, NULL);
    const char *sandbox_id = json_get_text(event, "sandbox_id");
    if (sandbox_id)
        json_object_set_new(event, "sandbox_id", id_json(SANDBOX_PREFIX, sandbox_id));
    return event;
}

int list_audit_events(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_ROWS PGresult *rows = NULL;
    struct audit_filter filter;
    if (page_open_numbered(&page, call, "audit events", &(int64_t){0}, err) < 0 ||
        read_filter(call, &filter, err) < 0 || audit_list(&filter, page.range, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++)
        page_add(&page, db_text(rows, i, "sequence"), render_event(rows, i));
    return page_reply(&page, call);
}

/* Holds no connection to the database while it waits for the client. */
static int send_events(struct call *call, const struct audit_filter *filter, PGresult **rows,
                       struct error *err)
{
    for (;;) {
        AUTO_BUF struct buf lines = {0};
        int count = PQntuples(*rows);
        for (int i = 0; i < count; i++) {
            AUTO_JSON json_t *event = render_event(*rows, i);
            json_append(&lines, event, 0);
            buf_puts(&lines, "\n");
        }
        int r = http_write(call->exchange, buf_text(&lines), lines.length, err);
        if (r < 0 || count <= EXPORT_BATCH)
            return r;
        AUTO_ROWS PGresult *sent = take(rows);
        struct range next = {db_text(sent, count - 1, "sequence"), EXPORT_BATCH};
        r = audit_list(filter, next, rows, err);
        if (r < 0)
            return r;
    }
}

int export_audit_events(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct audit_filter filter;
    int r = read_filter(call, &filter, err);
    if (r < 0)
        return r;
    filter.oldest_first |= !url_param(http_url(call->exchange), "order");
    r = audit_list(&filter, (struct range){NULL, EXPORT_BATCH}, &rows, err);
    if (r < 0)
        return r;
    http_add_header(call->exchange, "Cache-Control", "no-store");
    http_start(call->exchange, 200, call->route->media_type, HTTP_LENGTH_UNKNOWN);
    if (send_events(call, &filter, &rows, err) < 0) {
        log_info("an export of the audit log was cut short", LOG_ERROR(err));
        http_abort(call->exchange);
    }
    return 0;
}
