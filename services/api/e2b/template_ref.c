#include "e2b/template_ref.h"

#include "base/text.h"
#include "core/build.h"
#include "core/lineup.h"
#include "core/template_name.h"

#include <string.h>

#define NAME_FORM "letters, digits, `.`, `_` and `-`"

const char *e2b_tag(const char *tag)
{
    return text_equal(tag, "default") ? "latest" : tag;
}

int e2b_template_reference(const char *given, char **ret, struct error *err)
{
    if (strchr(given, '/'))
        return error_set(err, ERR_INVALID,
                         "Spaceport does not support teams, so a template's name has no `TEAM/` "
                         "before it");
    if (!template_reference_is_valid(given))
        return error_set(err, ERR_INVALID, "a template is NAME or NAME:TAG, each of " NAME_FORM);
    int length = (int)strcspn(given, ":@");
    *ret = given[length] == ':' ? xasprintf("%.*s:%s", length, given, e2b_tag(given + length + 1))
                                : xstrdup(given);
    return 0;
}

int e2b_tags(const json_t *given, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *tags = json_array(), *seen = json_object();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *tag = e2b_tag(json_string_value(json_array_get(given, i)) ?: "");
        if (i == BUILD_TAGS_MAX || !template_tag_is_valid(tag))
            return error_set(err, ERR_INVALID, "`tags` is at most %d tags, of " NAME_FORM,
                             BUILD_TAGS_MAX);
        if (!json_object_get(seen, tag))
            json_array_append_new(tags, json_string(tag));
        json_object_set_new(seen, tag, json_true());
    }
    *ret = take(&tags);
    return 0;
}

json_t *e2b_tags_render(const json_t *tags)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        if (text_equal(json_string_value(json_array_get(tags, i)), "latest"))
            json_array_append_new(names, json_string("default"));
        json_array_append(names, json_array_get(tags, i));
    }
    return names;
}

static int check_most(const json_t *release, const char *key, const char *field, int64_t asked,
                      struct error *err)
{
    json_int_t most = json_integer_value(json_object_get(release, key));
    if (most == 0 || asked <= most)
        return 0;
    return error_set(err, ERR_INVALID, "the template was built for a `%s` of at most %d", field,
                     (int)most);
}

int e2b_template_check_size(const char *org_id, const char *reference, int64_t vcpus,
                            int64_t memory_mib, struct error *err)
{
    AUTO_JSON json_t *release = NULL;
    int r = vcpus || memory_mib ? lineup_release(org_id, reference, &release, err) : 0;
    /* The create says better what is missing. */
    if (r < 0)
        return r == ERR_NOT_FOUND ? 0 : r;
    return check_most(release, "max_vcpus", "cpuCount", vcpus, err)
               ?: check_most(release, "max_memory_mib", "memoryMB", memory_mib, err);
}
