/* From a recipe to a plan of one stage. A recipe's text means itself: nothing in it is expanded. */
#include "base/id.h"
#include "base/shell.h"
#include "base/text.h"
#include "crypto/base64.h"
#include "plan/plan.h"
#include "plan/word.h"

#include <stdarg.h>
#include <string.h>

#define ESCAPE '\\'
#define REFERENCE_MAX_BYTES 512
#define AS_ROOT "root"

struct writer {
    json_t *stage;
    const char *kind;
    bool has_user; /* until a step names one, commands run as root */
    struct error *err;
};

/* json_unpack(), which refuses unknown members. Null counts as absent. */
static int unpack(json_t *object, struct error *err, const char *format, ...)
{
    AUTO_JSON json_t *present = json_copy(object);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (json_is_null(json_object_iter_value(at)))
            json_object_del(present, json_object_iter_key(at));
    json_error_t why;
    va_list arguments;
    va_start(arguments, format);
    int result = json_vunpack_ex(present, &why, JSON_STRICT, format, arguments);
    va_end(arguments);
    if (result == 0)
        return 0;
    const char *unknown = strstr(why.text, "left unpacked: ");
    const char *missing = text_after(why.text, "Object item not found: ");
    if (unknown)
        return error_set(err, ERR_INVALID, "unknown field `%s`", strchr(unknown, ':') + 2);
    if (missing)
        return error_set(err, ERR_INVALID, "`%s` is required", missing);
    return error_set(err, ERR_INVALID, "a value has the wrong type: %s", why.text);
}

static int check_strings(const json_t *list, const char *name, bool may_be_empty, struct error *err)
{
    bool is_valid = may_be_empty ? !list || json_is_array(list) : json_array_size(list) > 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_valid &= json_is_string(json_array_get(list, i));
    return is_valid ? 0
                    : error_set(err, ERR_INVALID, "`%s` must be an array of %sstrings", name,
                                may_be_empty ? "" : "one or more ");
}

static void add_quoted(struct buf *command, const char *text)
{
    buf_puts(command, " ");
    shell_quote(text, command);
}

static void add_all_quoted(struct buf *command, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        add_quoted(command, json_string_value(json_array_get(list, i)));
}

static int add_step(const struct writer *w, const char *op, json_t *step, const char *detail)
{
    AUTO_FREE char *text = xasprintf("%s %s", w->kind, detail);
    plan_add_step(w->stage, op, step, text_trim(text), 0);
    return 0;
}

static int add_root_command(const struct writer *w, const char *command, const json_t *names)
{
    AUTO_BUF struct buf detail = {0};
    add_all_quoted(&detail, names);
    return add_step(
        w, "run",
        json_pack("{s:[s, s, s], s:s}", "argv", "/bin/sh", "-c", command, "user", AS_ROOT),
        buf_text(&detail));
}

static int write_package_install(struct writer *w, json_t *body)
{
    static const struct {
        const char *name, *before, *after;
    } managers[] = {
        {"apt",
         "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y "
         "--no-install-recommends",
         " && apt-get clean"},
        {"pip", "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir", ""},
        {"npm", "npm install", ""},
        {"npm_global", "npm install --global", ""},
    };
    const char *manager;
    json_t *packages, *extra = NULL;
    if (unpack(body, w->err, "{s:s, s:o, s?o}", "manager", &manager, "packages", &packages,
               "extra_args", &extra) < 0 ||
        check_strings(packages, "packages", false, w->err) < 0 ||
        check_strings(extra, "extra_args", true, w->err) < 0)
        return ERR_INVALID;
    for (size_t i = 0; i < ARRAY_LEN(managers); i++) {
        if (!text_equal(manager, managers[i].name))
            continue;
        AUTO_BUF struct buf command = {0};
        buf_puts(&command, managers[i].before);
        add_all_quoted(&command, extra);
        add_all_quoted(&command, packages);
        buf_puts(&command, managers[i].after);
        return add_root_command(w, command.data, packages);
    }
    return error_set(w->err, ERR_INVALID, "`manager` must be apt, pip, npm or npm_global");
}

/* In a place where every user finds them. */
static int write_playwright_install(struct writer *w, json_t *body)
{
    json_t *browsers = NULL;
    if (unpack(body, w->err, "{s?o}", "browsers", &browsers) < 0 ||
        check_strings(browsers, "browsers", true, w->err) < 0)
        return ERR_INVALID;
    add_step(w, "env",
             json_pack("{s:[[s, s]]}", "pairs", "PLAYWRIGHT_BROWSERS_PATH",
                       "${PLAYWRIGHT_BROWSERS_PATH:-/opt/playwright}"),
             "(its directory)");
    AUTO_BUF struct buf command = {0};
    buf_puts(&command, "$(command -v playwright || echo npx --yes playwright) install --with-deps");
    add_all_quoted(&command, browsers);
    return add_root_command(w, command.data, browsers);
}

static int write_run(struct writer *w, json_t *body)
{
    json_t *command;
    const char *user = w->has_user ? NULL : AS_ROOT;
    if (unpack(body, w->err, "{s:o, s?s}", "command", &command, "user", &user) < 0)
        return ERR_INVALID;
    if (json_string_length(command) == 0 && check_strings(command, "command", false, w->err) < 0)
        return error_set(w->err, ERR_INVALID, "`command` must be text, or an array of strings");
    AUTO_BUF struct buf detail = {0};
    add_all_quoted(&detail, command);
    return add_step(w, "run",
                    json_pack("{s:O, s:s*}", json_is_array(command) ? "argv" : "command", command,
                              "user", user),
                    json_string_value(command) ?: buf_text(&detail));
}

static int check_variables(json_t *variables, const char *field, struct error *err)
{
    bool is_valid = json_is_object(variables);
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at))
        is_valid &= json_is_string(json_object_iter_value(at)) && *json_object_iter_key(at) &&
                    !strchr(json_object_iter_key(at), '=');
    return is_valid
               ? 0
               : error_set(err, ERR_INVALID, "`%s` must map names without `=` to strings", field);
}

static int write_env(struct writer *w, json_t *body)
{
    json_t *variables, *value;
    if (unpack(body, w->err, "{s:o}", "vars", &variables) < 0 ||
        check_variables(variables, "vars", w->err) < 0)
        return ERR_INVALID;
    json_t *pairs = json_array();
    AUTO_BUF struct buf names = {0};
    const char *name;
    json_object_foreach(variables, name, value) {
        json_array_append_new(pairs, json_pack("[o, o]", word_literal(name, ESCAPE),
                                               word_literal(json_string_value(value), ESCAPE)));
        add_quoted(&names, name);
    }
    return add_step(w, "env", json_pack("{s:o}", "pairs", pairs), buf_text(&names));
}

static json_t *literal_or_null(const char *text)
{
    return text ? word_literal(text, ESCAPE) : NULL;
}

static int write_copy(struct writer *w, json_t *body)
{
    const char *base64 = NULL, *blob = NULL, *dest, *source = NULL, *owner = NULL, *mode = NULL;
    int extract = false;
    if (unpack(body, w->err, "{s?s, s?s, s:s, s?s, s?s, s?s, s?b}", "inline_bytes_base64", &base64,
               "blob_sha256", &blob, "dest", &dest, "source_path", &source, "owner", &owner, "mode",
               &mode, "extract", &extract) < 0)
        return ERR_INVALID;
    AUTO_BUF struct buf bytes = {0};
    if (!base64 == !blob)
        return error_set(w->err, ERR_INVALID, "give `inline_bytes_base64` or `blob_sha256`");
    if (base64 && !base64_decode(&bytes, base64, strlen(base64)))
        return error_set(w->err, ERR_INVALID, "`inline_bytes_base64` is not padded base64");
    if (blob && !digest_is_valid(blob))
        return error_set(w->err, ERR_INVALID, "`blob_sha256` must be 64 lowercase hex digits");
    if (mode && !text_is_made_of(mode, "01234567", 4))
        return error_set(w->err, ERR_INVALID, "`mode` must be octal, such as \"755\"");
    const char *path = source ?: dest, *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (extract && !source)
        name = "archive";
    if (!*dest || !*name)
        return error_set(w->err, ERR_INVALID, "`dest`, or else `source_path`, must name a file");

    json_t *step =
        json_pack("{s:o, s:o*, s:s*, s:o*}", "dest", word_literal(dest, ESCAPE), "owner",
                  literal_or_null(owner), "mode", mode, "extract", extract ? json_true() : NULL);
    json_object_update_new(
        step, blob ? json_pack("{s:s, s:s}", "blob", blob, "file", name)
                   : json_pack("{s:[{s:s, s:s}]}", "inline", "name", name, "base64", base64));
    return add_step(w, "copy", step, dest);
}

static int write_setting(struct writer *w, json_t *body)
{
    bool is_user = text_equal(w->kind, "user");
    const char *key = is_user ? "name" : "path", *value;
    if (unpack(body, w->err, "{s:s}", key, &value) < 0)
        return ERR_INVALID;
    if (!*value)
        return error_set(w->err, ERR_INVALID, "`%s` is empty", key);
    w->has_user |= is_user;
    return add_step(w, w->kind, json_pack("{s:o}", "word", word_literal(value, ESCAPE)), value);
}

static int add_app(json_t *app, struct buf *start, struct buf *ready, struct error *err)
{
    const char *name, *cwd = NULL, *check = NULL;
    json_t *command, *env = NULL, *value;
    if (unpack(app, err, "{s?s, s:o, s?s, s?o, s?s}", "name", &name, "command", &command, "cwd",
               &cwd, "env", &env, "ready_command", &check) < 0 ||
        (env && check_variables(env, "env", err) < 0) ||
        (json_string_length(command) == 0 && check_strings(command, "command", false, err) < 0))
        return ERR_INVALID;
    buf_puts(start, "(cd");
    add_quoted(start, cwd ?: ".");
    buf_puts(start, " && exec env --");
    json_object_foreach(env, name, value) {
        AUTO_FREE char *pair = xasprintf("%s=%s", name, json_string_value(value));
        add_quoted(start, pair);
    }
    if (json_is_string(command)) {
        buf_puts(start, " /bin/sh -c");
        add_quoted(start, json_string_value(command));
    }
    add_all_quoted(start, command);
    buf_puts(start, ") & ");
    if (check) {
        buf_puts(ready, ready->length > 0 ? " && /bin/sh -c" : "/bin/sh -c");
        add_quoted(ready, check);
    }
    return 0;
}

static json_t *shell_argv(const struct buf *command)
{
    return command->length > 0 ? json_pack("[s, s, s]", "/bin/sh", "-c", command->data) : NULL;
}

static int write_set_runtime(struct writer *w, json_t *body)
{
    json_int_t version = 1;
    json_t *apps;
    if (unpack(body, w->err, "{s?I, s:o}", "schema_version", &version, "apps", &apps) < 0)
        return ERR_INVALID;
    if (version != 1 || !json_is_array(apps))
        return error_set(w->err, ERR_INVALID, "`schema_version` must be 1, and `apps` an array");
    AUTO_BUF struct buf start = {0}, ready = {0};
    for (size_t i = 0; i < json_array_size(apps); i++)
        if (add_app(json_array_get(apps, i), &start, &ready, w->err) < 0)
            return error_wrap(w->err, "apps[%zu]", i);
    if (start.length > 0)
        buf_puts(&start, "wait");
    return add_step(
        w, "start",
        json_pack("{s:o*, s:o*}", "start", shell_argv(&start), "ready", shell_argv(&ready)), "");
}

static int write_clear_runtime(struct writer *w, json_t *body)
{
    return unpack(body, w->err, "{}") ?: add_step(w, "start", json_object(), "");
}

/* For an object that stands for a choice. NULL unless just one member is set. */
static const char *only_key(json_t *object)
{
    const char *found = NULL;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (json_is_null(json_object_iter_value(at)))
            continue;
        if (found)
            return NULL;
        found = json_object_iter_key(at);
    }
    return found;
}

static int write_step(struct writer *w, json_t *step)
{
    static const struct {
        const char *kind;
        int (*write)(struct writer *w, json_t *body);
    } kinds[] = {
        {"package_install", write_package_install},
        {"playwright_install", write_playwright_install},
        {"run", write_run},
        {"env", write_env},
        {"copy", write_copy},
        {"workdir", write_setting},
        {"user", write_setting},
        {"set_runtime", write_set_runtime},
        {"clear_runtime", write_clear_runtime},
    };
    w->kind = only_key(step) ?: "";
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        if (text_equal(w->kind, kinds[i].kind))
            return kinds[i].write(w, json_object_get(step, w->kind)) < 0
                       ? error_wrap(w->err, "%s", w->kind)
                       : 0;
    return error_set(w->err, ERR_INVALID,
                     "give just one of package_install, run, env, copy, workdir, user, "
                     "playwright_install, set_runtime and clear_runtime");
}

/* Sets *name to what it is shown as. */
static int read_origin(json_t *origin, json_t **ret, const char **name, struct error *err)
{
    const char *kind = only_key(origin) ?: json_string_value(origin) ?: "", *blob = NULL;
    json_t *body = json_object_get(origin, kind);
    bool is_template = text_equal(kind, "from_template");
    int result = 0;
    *name = NULL;
    if (is_template || text_equal(kind, "from_image"))
        result = unpack(body, err, "{s:s}", is_template ? "base" : "reference", name);
    else if (text_equal(kind, "from_archive"))
        result = unpack(body, err, "{s:s, s?s}", "blob_sha256", &blob, "reference", name);
    else if (!text_equal(kind, "from_scratch"))
        result = error_set(err, ERR_INVALID,
                           "give just one of from_template, from_image, from_archive and "
                           "from_scratch");
    if (result < 0)
        return result;
    if (blob && !digest_is_valid(blob))
        return error_set(err, ERR_INVALID, "`blob_sha256` must be 64 lowercase hex digits");
    if (*name && (!**name || strlen(*name) > REFERENCE_MAX_BYTES))
        return error_set(err, ERR_INVALID, "a reference has 1 to %d bytes", REFERENCE_MAX_BYTES);

    *ret = blob    ? json_pack("{s:s, s:s*}", "blob", blob, "reference", *name)
           : *name ? json_pack("{s:s}", is_template ? "template" : "image", *name)
                   : json_pack("{s:b}", "scratch", true);
    *name = *name ?: blob ? "an archive" : "scratch";
    return 0;
}

int plan_from_recipe(json_t *origin, json_t *steps, json_t **ret, struct error *err)
{
    json_t *start = NULL;
    const char *name;
    if (json_array_size(steps) > PLAN_STEPS_MAX)
        return error_set(err, ERR_INVALID, "over %d steps", PLAN_STEPS_MAX);
    if (read_origin(origin, &start, &name, err) < 0)
        return error_wrap(err, "origin");
    AUTO_JSON json_t *plan = plan_new(ESCAPE);
    AUTO_FREE char *text = xasprintf("FROM %s", name);
    struct writer writer = {.stage = plan_add_stage(plan, start, text, 0), .err = err};
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (write_step(&writer, json_array_get(steps, i)) < 0)
            return error_wrap(err, "steps[%zu]", i);
    plan_aim_at(plan, 0);
    *ret = take(&plan);
    return 0;
}
