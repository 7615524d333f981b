/* The route table, and the OpenAPI documents that are made from it. */
#include "base/text.h"
#include "native/openapi.h"
#include "native/pattern.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static bool matches(const char *pattern, const char *path)
{
    struct captures captures;
    return pattern_match(pattern, path, &captures);
}

static void patterns_tell_segments_from_actions(UNUSED void **state)
{
    struct captures captures;
    assert_true(pattern_match("/a/{x}/b/{y}:kill", "/a/12/b/345:kill", &captures));
    assert_int_equal(captures.count, 2);
    assert_int_equal(captures.items[1].length, 3);
    assert_memory_equal(captures.items[1].value, "345", 3);

    assert_false(matches("/a/{x}", "/a/1:kill") || matches("/a/{x}", "/a/") ||
                 matches("/a/{x}", "/a/1/") || matches("/a/b", "/a") || matches("/a/*", "/ab"));
    assert_true(matches("/a/*", "/a") && matches("/a/*", "/a/b/c:d"));
}

/* A pattern's own text is a path that it matches. */
static void no_route_is_shadowed_or_also_refused(UNUSED void **state)
{
    for (const struct route *route = routes; route->path; route++) {
        for (const struct route *other = routes; other < route; other++) {
            assert_string_not_equal(other->name, route->name);
            assert_false(text_equal(other->method, route->method) &&
                         matches(other->path, route->path));
        }
        for (const struct refusal *refusal = refusals; refusal->path; refusal++)
            assert_false(text_equal(refusal->method ?: route->method, route->method) &&
                         matches(refusal->path, route->path));
    }
}

static void only_routes_without_tenants_data_are_open(UNUSED void **state)
{
    for (const struct route *route = routes; route->path; route++) {
        assert_int_equal(route->access == ACCESS_ADMIN, !!text_after(route->path, "/admin/"));
        assert_int_equal(route->access == ACCESS_ATTACH,
                         !!text_after(route->path, "/v1/sessions/"));
        assert_false(route->access == ACCESS_OPEN && text_after(route->path, "/v1/"));
    }
}

static void every_reference_resolves_and_every_component_is_used(UNUSED void **state)
{
    AUTO_JSON json_t *document = openapi_document(TIER_FULL);
    AUTO_FREE char *text = json_format(document);
    json_t *components = json_object_get(document, "components");
    AUTO_JSON json_t *unused = json_deep_copy(components);
    for (const char *at = text; (at = strstr(at, "#/components/"));) {
        at += strlen("#/components/");
        AUTO_FREE char *copy = xstrndup(at, strcspn(at, "\""));
        char *name = copy;
        const char *section = strsep(&name, "/");
        if (!json_object_get(json_object_get(components, section), name))
            fail_msg("no component %s/%s", section, name);
        json_object_del(json_object_get(unused, section), name);
    }
    assert_int_equal(json_object_size(json_object_get(unused, "schemas")), 0);
    assert_int_equal(json_object_size(json_object_get(unused, "parameters")), 0);
}

static void each_document_has_exactly_the_routes_of_its_tiers(UNUSED void **state)
{
    for (enum tier tier = TIER_SUPPORTED; tier <= TIER_FULL; tier++) {
        AUTO_JSON json_t *document = openapi_document(tier);
        AUTO_FREE char *text = json_format(json_object_get(document, "paths"));
        for (const struct route *route = routes; route->path; route++) {
            AUTO_FREE char *id = xasprintf("\"operationId\":\"%s\"", route->name);
            assert_int_equal(strstr(text, id) != NULL, route->tier <= tier);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_tell_segments_from_actions),
        cmocka_unit_test(no_route_is_shadowed_or_also_refused),
        cmocka_unit_test(only_routes_without_tenants_data_are_open),
        cmocka_unit_test(every_reference_resolves_and_every_component_is_used),
        cmocka_unit_test(each_document_has_exactly_the_routes_of_its_tiers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
