#include "native/openapi.h"

#include "base/text.h"

#include <string.h>

/* From embedded.S; each ends with a NUL. */
extern const char embedded_openapi[], embedded_openapi_parts[], embedded_guide[];

static json_t *reference(const char *section, const char *name, size_t length)
{
    return json_pack("{s:o}", "$ref",
                     json_sprintf("#/components/%s/%.*s", section, (int)length, name));
}

static json_t *json_content(const char *schema)
{
    return json_pack("{s:{s:o}}", "application/json", "schema",
                     reference("schemas", schema, strlen(schema)));
}

static json_t *describe_parameters(const struct route *route)
{
    json_t *parameters = json_array();
    for (const char *name = route->path; (name = strchr(name, '{'));) {
        name++;
        json_array_append_new(parameters, reference("parameters", name, strcspn(name, "}")));
    }
    const char *key = route->needs_key ? "Idempotency-Key" : route->takes_key ? "optional_key" : "";
    AUTO_FREE char *names = xasprintf("%s %s", route->parameters ?: "", key);
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        if (*name)
            json_array_append_new(parameters, reference("parameters", name, strlen(name)));
    return parameters;
}

static void add_response(json_t *responses, const struct route *route, int status)
{
    AUTO_JSON json_t *content = route->response ? json_content(route->response) : json_object();
    if (route->media_type)
        json_object_set_new(content, route->media_type,
                            json_pack("{s:{s:s}}", "schema", "type", "string"));
    char key[8];
    text_format(key, sizeof(key), "%d", status);
    json_object_set_new(responses, key,
                        json_pack("{s:s, s:O*}", "description",
                                  status < 400 ? "Success." : "Failure.", "content",
                                  json_object_size(content) ? content : NULL));
}

static json_t *describe_responses(const struct route *route)
{
    json_t *responses = json_object();
    add_response(responses, route, route->status);
    if (route->other_status)
        add_response(responses, route, route->other_status);
    const char *error = route->access == ACCESS_ATTACH ? "DataPlaneError" : "Error";
    json_object_set_new(
        responses, "default",
        json_pack("{s:s, s:o}", "description", "Failure.", "content", json_content(error)));
    return responses;
}

static json_t *describe_route(const struct route *route)
{
    static const char *const schemes[] = {[ACCESS_MEMBER] = "token",
                                          [ACCESS_ADMIN] = "admin_login",
                                          [ACCESS_ATTACH] = "attach_token"};
    const char *scheme = schemes[route->access];
    json_t *operation =
        json_pack("{s:s, s:s, s:o, s:o, s:o}", "operationId", route->name, "summary",
                  route->summary, "security", scheme ? json_pack("[{s:[]}]", scheme) : json_array(),
                  "parameters", describe_parameters(route), "responses", describe_responses(route));
    if (route->platform_role != PLATFORM_NONE)
        json_object_set_new(
            operation, "x-platform-role",
            json_string(route->platform_role == PLATFORM_OPERATOR ? "operator" : "observer"));
    if (route->request_media_type)
        json_object_set_new(
            operation, "requestBody",
            json_pack("{s:b, s:{s:{}}}", "required", false, "content", route->request_media_type));
    if (route->request)
        json_object_set_new(
            operation, "requestBody",
            json_pack("{s:s*, s:b, s:o}", "description",
                      route->body == BODY_ADDED ? "Anything but an object is ignored." : NULL,
                      "required", route->body == BODY_REQUIRED, "content",
                      json_content(route->request)));
    if (route->access == ACCESS_ATTACH)
        json_object_set_new(operation, "servers",
                            json_pack("[{s:s, s:{s:{s:s}}}]", "url", "{data_plane}", "variables",
                                      "data_plane", "default", "http://127.0.0.1:8090"));
    return operation;
}

/* OpenAPI has no word for any method, so such a route is listed under each of the usual ones. */
static void add_operations(json_t *item, const struct route *route, bool has_rest)
{
    bool is_any = text_equal(route->method, METHOD_ANY);
    AUTO_FREE char *methods =
        text_lower(xstrdup(is_any ? "GET POST PUT PATCH DELETE" : route->method));
    for (char *rest = methods, *method; (method = strsep(&rest, " "));) {
        json_t *operation = describe_route(route);
        if (is_any && !text_equal(method, "get"))
            json_object_set_new(operation, "operationId",
                                json_sprintf("%s_%s", route->name, method));
        if (has_rest)
            json_array_append_new(json_object_get(operation, "parameters"),
                                  json_pack("{s:s, s:s, s:b, s:{s:s}}", "name", "rest", "in",
                                            "path", "required", true, "schema", "type", "string"));
        json_object_set_new(item, method, operation);
    }
}

static void add_parts(json_t *components)
{
    for (const char *text = embedded_openapi_parts; *text; text += strlen(text) + 1) {
        AUTO_JSON json_t *part = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
        json_object_update_recursive(components, part);
    }
}

json_t *openapi_document(enum tier tier)
{
    json_t *document = json_loads(embedded_openapi, JSON_REJECT_DUPLICATES, NULL);
    json_object_set_new(json_object_get(document, "info"), "version", json_string(SPACE_VERSION));
    add_parts(json_object_get(document, "components"));
    json_t *paths = json_object_get(document, "paths");
    for (const struct route *route = routes; route->path; route++) {
        if (route->tier > tier)
            continue;
        bool has_rest = route->path[strlen(route->path) - 1] == '*';
        AUTO_FREE char *path =
            has_rest ? xasprintf("%.*s{rest}", (int)strlen(route->path) - 1, route->path)
                     : xstrdup(route->path);
        if (!json_object_get(paths, path))
            json_object_set_new(paths, path, json_object());
        add_operations(json_object_get(paths, path), route, has_rest);
    }
    return document;
}

void openapi_guide(struct buf *out)
{
    buf_puts(out, embedded_guide);
    for (const struct route *route = routes; route->path; route++)
        buf_printf(out, "- `%s %s`%s: %s\n", route->method, route->path,
                   route->needs_key ? " (Idempotency-Key)" : "", route->summary);
}
