#include "verbs/copy_remote.h"

#include "client/client.h"
#include "crypto/base64.h"
#include "json/json.h"

#include <string.h>

json_t *remote_body(const char *path, const struct args *args)
{
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, path, strlen(path));
    return json_pack("{s:s, s:o}", "path_base64", buf_text(&encoded), "user",
                     json_text(args_get(args, OPTION_USER)));
}

char *remote_query(const char *path, const struct args *args)
{
    struct buf query = {0};
    buf_puts(&query, "?path_base64=");
    base64url_encode(&query, path, strlen(path));
    const char *user = args_get(args, OPTION_USER);
    if (user) {
        buf_puts(&query, "&user=");
        client_escape(&query, user);
    }
    return buf_take(&query);
}
