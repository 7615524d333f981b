#include "e2b/envd/pages.h"

#include "base/text.h"
#include "e2b/envd/names.h"
#include "e2b/routes/files.h"

#include <string.h>

void envd_open_to_pages(struct e2b_call *call)
{
    if (!url_param(&call->query, "signature"))
        return;
    http_add_header(call->exchange, "Access-Control-Allow-Origin", "*");
    http_add_header(call->exchange, "Access-Control-Expose-Headers", "*");
}

/* Never the routing headers: with those, the same URL would lead to any port of a sandbox. */
static bool is_about_the_file(const char *name)
{
    static const char *const names[] = {"content-type", "content-encoding", "range",
                                        "if-range",     "cache-control",    "x-requested-with"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return strncasecmp(name, ENVD_LABEL_HEADER, strlen(ENVD_LABEL_HEADER)) == 0;
}

/* It checks no signature, and so looks for no sandbox and wakes none. */
int envd_preflight(struct e2b_call *call, struct error *err)
{
    if (!url_param(&call->query, "signature"))
        return error_set(err, ERR_FORBIDDEN, "a page of another origin needs a signed URL");
    AUTO_FREE char *asked =
        xstrdup(http_header(call->exchange, "access-control-request-headers") ?: "");
    AUTO_BUF struct buf allowed = {0};
    for (char *rest = asked, *item; (item = strsep(&rest, ","));) {
        const char *name = text_trim(item);
        if (is_about_the_file(name))
            buf_printf(&allowed, "%s%s", allowed.length > 0 ? ", " : "", name);
    }
    envd_open_to_pages(call);
    http_add_header(call->exchange, "Access-Control-Allow-Methods", "GET, POST");
    if (allowed.length > 0)
        http_add_header(call->exchange, "Access-Control-Allow-Headers", allowed.data);
    return e2b_reply(call, NULL);
}
