#include "native/port_body.h"

#include "base/text.h"
#include "dialect/proxy_head.h"
#include "dialect/shape.h"
#include "settings/settings.h"

#include <inttypes.h>

#define DEFAULT_LIFETIME_S 86400

/* The value may be absent. */
static int check_choice(const json_t *value, const char *reason, const char *one, const char *other,
                        struct error *err)
{
    const char *text = json_string_value(value);
    if (!text || text_equal(text, one) || text_equal(text, other))
        return 0;
    return error_reason(err, ERR_INVALID, reason, "`%s` must be %s or %s",
                        text_after(reason, REASON_FIELD("")), one, other);
}

static int check_visibility(const json_t *value, struct error *err)
{
    return check_choice(value, REASON_FIELD("visibility"), "private", "public", err);
}

static int check_destination(const json_t *port, const json_t *host_header, struct error *err)
{
    if (host_header && !proxy_host_is_valid(json_string_value(host_header)))
        return error_reason(err, ERR_INVALID, REASON_FIELD("host_header"),
                            "`host_header` must be a host and perhaps a port, such as "
                            "localhost:3000");
    return shape_check_range(port, REASON_FIELD("port"), 1, UINT16_MAX, err);
}

int body_exposure(json_t *body, struct exposure_spec *ret, struct error *err)
{
    json_t *protocol = NULL, *visibility = NULL;
    if (shape_unpack(body,
                     MEMBERS({"protocol", JSON_STRING, false, &protocol},
                             {"visibility", JSON_STRING, false, &visibility}),
                     err) < 0 ||
        check_choice(protocol, REASON_FIELD("protocol"), "tcp", "http", err) < 0 ||
        check_visibility(visibility, err) < 0)
        return ERR_INVALID;
    ret->protocol = json_string_value(protocol) ?: "tcp";
    ret->visibility = json_string_value(visibility) ?: "private";
    return 0;
}

int body_port_session(json_t *body, enum session_kind kind, json_t **ret, struct error *err)
{
    json_t *port = NULL, *protocol = NULL, *host_header = NULL;
    if (shape_unpack(body,
                     MEMBERS({"port", JSON_INTEGER, true, &port},
                             {"protocol", JSON_STRING, true, &protocol},
                             {"host_header", JSON_STRING, false, &host_header}),
                     err) < 0 ||
        check_destination(port, host_header, err) < 0 ||
        (kind == SESSION_PORT &&
         check_choice(protocol, REASON_FIELD("protocol"), "http", "tcp", err) < 0))
        return ERR_INVALID;
    if (kind == SESSION_PROTOCOL && !text_equal(json_string_value(protocol), "cdp"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("protocol"), "`protocol` must be cdp");
    /* Chrome's debugger answers to no other name. */
    json_t *host = kind == SESSION_PROTOCOL && !host_header
                       ? json_sprintf("localhost:%d", (int)json_integer_value(port))
                       : json_incref(host_header);
    *ret = json_pack("{s:O, s:O, s:o*}", "port", port, "protocol", protocol, "host_header", host);
    return 0;
}

/* Strict, so that a misspelt `lifetime` does not leave a link open for longer than was meant. */
int body_preview(json_t *body, struct preview_spec *ret, struct error *err)
{
    json_t *port = NULL, *lifetime = NULL, *visibility = NULL, *host_header = NULL, *wake = NULL;
    int64_t lifetime_s = MIN(DEFAULT_LIFETIME_S, settings.preview_max_lifetime_s);
    if (shape_unpack_strictly(body,
                              MEMBERS({"port", JSON_INTEGER, true, &port},
                                      {"lifetime", JSON_STRING, false, &lifetime},
                                      {"visibility", JSON_STRING, false, &visibility},
                                      {"host_header", JSON_STRING, false, &host_header},
                                      {"wake", JSON_TRUE, false, &wake}),
                              err) < 0 ||
        check_destination(port, host_header, err) < 0 || check_visibility(visibility, err) < 0 ||
        shape_seconds(lifetime, REASON_FIELD("lifetime"), &lifetime_s, err) < 0)
        return ERR_INVALID;
    if (lifetime_s > settings.preview_max_lifetime_s)
        return error_reason(err, ERR_INVALID, REASON_FIELD("lifetime"),
                            "`lifetime` must be at most %" PRId64 "s",
                            settings.preview_max_lifetime_s);
    *ret = (struct preview_spec){
        .port = (int)json_integer_value(port),
        .lifetime_s = lifetime_s,
        .is_public = text_equal(json_string_value(visibility) ?: "", "public"),
        .wakes = !json_is_false(wake),
        .host_header = json_string_value(host_header),
    };
    return 0;
}
