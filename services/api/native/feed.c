#include "native/feed.h"

#include "http/sse.h"
#include "native/page.h"

static int reply_stream(struct call *call, const struct feed_form *form, const char *id,
                        struct error *err)
{
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    if (call_last_event_id(call, &after, err) < 0 ||
        form->open(call->org_id, id, after, &feed, err) < 0 || core_stream_enter(err) < 0)
        return error_failure(err->code);

    sse_start(call->exchange, 200);
    while (sse_flush(call->exchange, err) == 0) {
        AUTO_ROWS PGresult *rows = NULL;
        int count = feed_next(&feed, &rows, err);
        if (count < 0)
            call_add_error_event(call, err);
        if (count <= 0)
            break;
        for (int i = 0; i < count; i++) {
            char type[EVENT_TYPE_SIZE];
            json_t *event = form->render(rows, i, type);
            call_add_event(call, type, db_int(rows, i, "position"), event);
        }
    }
    core_stream_leave();
    return 0;
}

static int reply_page(struct call *call, const struct feed_form *form, const char *id,
                      struct error *err)
{
    AUTO_PAGE struct page page;
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    AUTO_ROWS PGresult *rows = NULL;
    if (page_open_numbered(&page, call, form->collection, &after, err) < 0 ||
        form->open(call->org_id, id, after, &feed, err) < 0 ||
        feed.peek(&feed, page.range.limit, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        char type[EVENT_TYPE_SIZE];
        page_add(&page, db_text(rows, i, "position"), form->render(rows, i, type));
    }
    return page_reply(&page, call);
}

int feed_reply(struct call *call, const struct feed_form *form, const char *id, bool as_stream,
               struct error *err)
{
    return as_stream ? reply_stream(call, form, id, err) : reply_page(call, form, id, err);
}
