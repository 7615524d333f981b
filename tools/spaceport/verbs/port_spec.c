#include "verbs/port_spec.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

int port_parse(const char *text, int *ret, struct error *err)
{
    uint64_t port;
    if (!text_to_u64(text, UINT16_MAX, &port) || port == 0)
        return error_set(err, ERR_INVALID, "'%s' is not a port: a number from 1 to 65535", text);
    *ret = (int)port;
    return 0;
}

int port_parse_pair(const char *text, int *ret_local, int *ret_remote, struct error *err)
{
    const char *colon = strchr(text, ':');
    AUTO_FREE char *first = xstrndup(text, strcspn(text, ":"));
    int local = 0, remote = 0;
    bool is_any = colon && (!*first || text_equal(first, "0"));
    if (port_parse(colon ? colon + 1 : text, &remote, err) < 0 ||
        (!is_any && port_parse(first, &local, err) < 0))
        return error_set(err, ERR_INVALID, "'%s' is not PORT or LOCAL:PORT, with ports up to 65535",
                         text);
    *ret_local = local;
    *ret_remote = remote;
    return 0;
}
