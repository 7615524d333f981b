#include "verbs/endpoint.h"

#include "base/text.h"
#include "settings/settings.h"
#include "stack/stack.h"

#include <string.h>

/* Long enough for a service or the database to restart. */
#define PATIENCE_MS 30000

static size_t length_without_slashes(const char *url)
{
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    return length;
}

char *endpoint_data_plane_url(const char *api_url)
{
    size_t length = length_without_slashes(api_url);
    if (*settings.data_plane_url || length < 5 || !text_after(api_url + length - 5, ":8080"))
        return xstrdup(settings.data_plane_url);
    return xasprintf("%.*s:8090", (int)(length - 5), api_url);
}

static int connect_local(const char *dir, struct client **ret, struct error *err)
{
    struct stack_access local = {0};
    int result = stack_read_access(dir ?: settings.dir, &local, err);
    AUTO_FREE char *wanted = xstrndup(settings.api_url, length_without_slashes(settings.api_url));

    if (!dir && *wanted && (result < 0 || !text_equal(wanted, local.api_url)))
        result = error_set(err, ERR_UNAUTHORIZED,
                           "SPACE_API_URL is set but SPACE_API_TOKEN is not; get a token with "
                           "`spaceport login`");
    if (result >= 0)
        *ret = client_new(local.api_url, local.data_plane_url,
                          !dir && *settings.api_token ? settings.api_token : local.token);
    explicit_bzero(&local, sizeof(local));
    return result;
}

int endpoint_connect(const char *dir, struct client **ret, struct error *err)
{
    if (*settings.project &&
        !text_is_made_of(settings.project, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", 64))
        return error_set(err, ERR_INVALID, "SPACE_PROJECT must be a project's name or id");
    if (!dir && *settings.api_url && *settings.api_token) {
        AUTO_FREE char *data_plane_url = endpoint_data_plane_url(settings.api_url);
        *ret = client_new(settings.api_url, data_plane_url, settings.api_token);
    } else if (connect_local(dir, ret, err) < 0) {
        return error_failure(err->code);
    }
    client_set_retry(*ret, PATIENCE_MS);
    client_set_project(*ret, settings.project);
    return 0;
}
