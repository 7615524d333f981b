#include "base/text.h"
#include "native/port_body.h"
#include "native/preview_link.h"
#include "settings/tests/defaults.h"

#include <assert.h>
#include <string.h>

#define LABEL "0123456789abcdef0123456789abcdef"

static void try_bodies(const char *text)
{
    AUTO_JSON json_t *body = NULL, *port_target = NULL, *cdp_target = NULL;
    struct error err;
    if (json_parse(text, strlen(text), &body, &err) < 0)
        return;
    body_exposure(body, &(struct exposure_spec){0}, &err);
    body_preview(body, &(struct preview_spec){0}, &err);
    body_port_session(body, SESSION_PORT, &port_target, &err);
    body_port_session(body, SESSION_PROTOCOL, &cdp_target, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    use_default_settings();
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct preview_base base = {"http", "localhost", ""};
    struct error err;
    char label[PREVIEW_LABEL_LENGTH + 1];
    if (preview_link_label(&base, text, label))
        assert(text_is_made_of(label, TEXT_HEX, PREVIEW_LABEL_LENGTH));
    if (preview_base_parse(text, "127.0.0.1:1", &base, &err) == 0) {
        AUTO_FREE char *origin = preview_link_origin(&base, LABEL);
        assert(preview_link_label(&base, strstr(origin, "//") + 2, label));
    }

    AUTO_FREE char *token = NULL, *second = NULL;
    AUTO_FREE char *once = preview_link_split(text, &token);
    AUTO_FREE char *twice = preview_link_split(once, &second);
    assert((token || text_equal(once, text)) && !second && text_equal(once, twice));
    try_bodies(text);
    return 0;
}
