/* Targets, hosts, ids, tokens and names: all that the frame reads before a body. */
#include "base/text.h"
#include "e2b/call.h"
#include "e2b/sandbox_body.h"
#include "e2b/signature.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    const char *path = e2b_path_of(text);
    for (const struct e2b_route *route = e2b_routes; route->path; route++) {
        char segments[E2B_SEGMENTS_MAX][E2B_SEGMENT_SIZE];
        if (e2b_path_matches(route->path, path))
            e2b_path_capture(route->path, path, segments, &err);
    }

    int port;
    char uuid[UUID_SIZE];
    if (e2b_host_parse(text, &port, uuid))
        assert(port > 0 && port <= UINT16_MAX && uuid_is_valid(uuid));
    if (e2b_id_parse(text, uuid))
        assert(uuid_is_valid(uuid));
    assert(!token_read(TOKEN_ACCESS, text, uuid));

    struct e2b_snapshot_name name;
    if (e2b_snapshot_name_parse(text, &name))
        assert(!*name.id != !*name.alias);
    AUTO_JSON json_t *filter = NULL;
    e2b_metadata_filter(text, &filter, &err);

    AUTO(url_free) struct url url = {0};
    if (url_parse(text, &url, &err) == 0)
        assert(!signature_matches(&url, "read", "a token that the fuzzer does not have"));
    return 0;
}
