#include "base/mem.h"
#include "base/text.h"
#include "base/trace.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    char parsed[TRACEPARENT_LENGTH + 1], again[TRACEPARENT_LENGTH + 1];
    bool is_valid = trace_parse_parent(text, parsed);
    if (is_valid) {
        assert(strlen(parsed) == TRACEPARENT_LENGTH);
        assert(text_is_made_of(parsed, TEXT_HEX "-", TRACEPARENT_LENGTH));
        assert(!text_after(text, "00") || text_equal(parsed, text));
        assert(trace_parse_parent(parsed, again) && text_equal(parsed, again));
    }

    struct trace trace = {0};
    trace_keep_in(&trace);
    trace_begin(text, text);
    trace_keep_in(NULL);
    assert(trace_request_id_is_valid(trace.request_id));
    assert(trace_parse_parent(trace.traceparent, again));
    assert(!is_valid || text_equal(trace.traceparent, parsed));
    return 0;
}
