/* The dialect's OpenAPI document, made from its route table. It names the fields; their types are
 * E2B's to define. */
#include "e2b/routes/sandboxes.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

/* Strips the mark of a name that is required. */
static bool take_star(char *name)
{
    char *star = strchr(name, '*');
    if (star)
        *star = '\0';
    return star != NULL;
}

/* "[" before the names stands for an array of such objects. */
static json_t *content_of(const char *names)
{
    AUTO_FREE char *copy = xstrdup(text_after(names, "[") ?: names);
    json_t *properties = json_object();
    AUTO_JSON json_t *required = json_array();
    for (char *rest = copy, *name; (name = strsep(&rest, " "));) {
        if (take_star(name))
            json_array_append_new(required, json_string(name));
        if (*name)
            json_object_set_new(properties, name, json_object());
    }
    json_t *schema = json_pack("{s:s, s:o, s:O*}", "type", "object", "properties", properties,
                               "required", json_array_size(required) > 0 ? required : NULL);
    if (*names == '[')
        schema = json_pack("{s:s, s:o}", "type", "array", "items", schema);
    return json_pack("{s:{s:o}}", "application/json", "schema", schema);
}

static void add_parameter(json_t *parameters, const char *name, const char *place, bool required)
{
    json_array_append_new(parameters,
                          json_pack("{s:s, s:s, s:b, s:{s:s}}", "name", name, "in", place,
                                    "required", required, "schema", "type", "string"));
}

static json_t *parameters_of(const struct e2b_route *route)
{
    json_t *parameters = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++) {
        AUTO_FREE char *name = xstrndup(at + 1, strcspn(at + 1, "}"));
        add_parameter(parameters, name, "path", true);
    }
    AUTO_FREE char *copy = xstrdup(route->parameters ?: "");
    for (char *rest = copy, *name; (name = strsep(&rest, " ")) && *name;) {
        bool required = take_star(name);
        add_parameter(parameters, name, isupper((unsigned char)*name) ? "header" : "query",
                      required);
    }
    return parameters;
}

static json_t *describe(const struct e2b_route *route)
{
    json_t *responses =
        json_pack("{s:{s:s, s:o*}, s:{s:s, s:o}}", DB_INT(route->status ?: 200), "description",
                  "Success.", "content", route->response ? content_of(route->response) : NULL,
                  "default", "description", "An error.", "content", content_of("code* message*"));
    json_t *operation =
        json_pack("{s:s, s:s*, s:o, s:o}", "operationId", route->name, "summary", route->summary,
                  "parameters", parameters_of(route), "responses", responses);
    if (route->request)
        json_object_set_new(operation, "requestBody",
                            json_pack("{s:o}", "content", content_of(route->request)));
    if (route->access != E2B_SELF)
        json_object_set_new(
            operation, "security",
            json_pack("[{s:[]}]", route->access == E2B_KEY ? "apiKey" : "accessToken"));
    return operation;
}

static json_t *scheme_for(const char *header)
{
    return json_pack("{s:s, s:s, s:s}", "type", "apiKey", "in", "header", "name", header);
}

int e2b_get_openapi(struct e2b_call *call, UNUSED struct error *err)
{
    json_t *paths = json_object();
    for (const struct e2b_route *route = e2b_routes; route->path; route++) {
        AUTO_FREE char *method = text_lower(xstrdup(route->method));
        if (!json_object_get(paths, route->path))
            json_object_set_new(paths, route->path, json_object());
        json_object_set_new(json_object_get(paths, route->path), method, describe(route));
    }
    return e2b_reply(call, json_pack("{s:s, s:{s:s, s:s}, s:o, s:{s:{s:o, s:o}}}", "openapi",
                                     "3.1.0", "info", "title", "Spaceport, in E2B's dialect",
                                     "version", SPACE_VERSION, "paths", paths, "components",
                                     "securitySchemes", "apiKey", scheme_for("X-API-Key"),
                                     "accessToken", scheme_for("X-Access-Token")));
}
