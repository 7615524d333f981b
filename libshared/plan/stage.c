#include "plan/stage.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "plan/word.h"

#include <limits.h>
#include <string.h>

/* The kernel's limit on one argument. */
#define ARGUMENT_MAX_BYTES (KIB(128) - 1)

struct work {
    struct stage *stage;
    const json_t *step;
    const char *key; /* of the config */
    size_t expanded_bytes;
    json_t *action;
    struct error *err;
};

static json_t *member_object(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

struct stage stage_begin(const json_t *plan, const json_t *config, const json_t *arguments)
{
    struct stage stage = {
        .escape = *(json_get_text(plan, "escape") ?: "\\"),
        .config = json_deep_copy(config) ?: json_object(),
        .arguments = json_deep_copy(arguments) ?: json_object(),
        .directories = json_array(),
    };
    json_t *env = member_object(stage.config, "env");
    if (!json_object_get(env, "PATH"))
        json_object_set_new(env, "PATH", json_string(STAGE_DEFAULT_PATH));
    json_t *user = json_object_get(plan, "default_user");
    stage.follows_user = user;
    if (user && !json_object_get(stage.config, "user"))
        json_object_set(stage.config, "user", user);
    return stage;
}

void stage_free(struct stage *stage)
{
    json_decref(take(&stage->config));
    json_decref(take(&stage->arguments));
    json_decref(take(&stage->directories));
}

/* Only the guest knows for sure, so it is taken to be in the usual place. The caller frees it. */
static char *home_of(const struct stage *stage)
{
    const char *user = json_get_text(stage->config, "user") ?: "root";
    AUTO_FREE char *name = xstrndup(user, strcspn(user, ":"));
    return text_equal(name, "root") || text_equal(name, "0") ? xstrdup("/root")
                                                             : xasprintf("/home/%s", name);
}

static int expand_as(struct work *w, const json_t *word, bool is_document, struct buf *out)
{
    AUTO_FREE char *home = w->stage->follows_user ? home_of(w->stage) : NULL;
    AUTO_JSON json_t *account = home ? json_pack("{s:o}", "HOME", json_text(home)) : NULL;
    struct word_context context = {
        .escape = w->stage->escape,
        .variables = {json_object_get(w->stage->config, "env"), account ?: w->stage->arguments},
        .is_document = is_document,
    };
    if (word_expand(&context, json_string_value(word) ?: "", out, w->err) < 0)
        return error_failure(w->err->code);
    w->expanded_bytes += out->length;
    if (w->expanded_bytes > WORD_MAX_BYTES)
        return error_set(w->err, ERR_TOO_LARGE, "the step comes to over %zu bytes", WORD_MAX_BYTES);
    return 0;
}

/* `out` must be empty. */
static int expand(struct work *w, const json_t *word, struct buf *out)
{
    return expand_as(w, word, false, out);
}

/* NULL for the user's home. */
static const char *workdir_of(const struct stage *stage)
{
    return json_get_text(stage->config, "workdir") ?: stage->follows_user ? NULL : "/";
}

/* Absolute, with no "." or "..", and no slash at its end. The caller frees it. */
static char *absolute_path(const struct stage *stage, const char *path)
{
    AUTO_FREE char *home = home_of(stage);
    AUTO_FREE char *joined =
        xasprintf("%s/%s", *path == '/' ? "" : workdir_of(stage) ?: home, path);
    struct buf clean = {0};
    for (char *rest = joined, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..") && clean.length > 0) {
            clean.length = (size_t)(strrchr(clean.data, '/') - clean.data);
            clean.data[clean.length] = '\0';
        } else if (*part && !text_equal(part, ".") && !text_equal(part, "..")) {
            buf_printf(&clean, "/%s", part);
        }
    }
    buf_puts(&clean, clean.length > 0 ? "" : "/");
    return buf_take(&clean);
}

/* Within one ENV, every value sees the variables as they were before it. */
static int apply_pairs(struct work *w)
{
    const json_t *pairs = json_object_get(w->step, "pairs");
    AUTO_JSON json_t *changes = json_object();
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        AUTO_BUF struct buf name = {0}, value = {0};
        const json_t *pair = json_array_get(pairs, i);
        if (expand(w, json_array_get(pair, 0), &name) < 0 ||
            expand(w, json_array_get(pair, 1), &value) < 0)
            return error_failure(w->err->code);
        if (name.length == 0 || strchr(name.data, '='))
            return error_set(w->err, ERR_INVALID, "a name is empty, or holds `=`");
        json_object_set_new(w->key ? changes : w->stage->arguments, name.data,
                            json_text(buf_text(&value)));
    }
    if (w->key)
        json_object_update(member_object(w->stage->config, w->key), changes);
    return 0;
}

static int apply_word(struct work *w)
{
    AUTO_BUF struct buf value = {0};
    if (expand(w, json_object_get(w->step, "word"), &value) < 0)
        return error_failure(w->err->code);
    if (value.length == 0 || value.length >= PATH_MAX)
        return error_set(w->err, ERR_INVALID, "the %s comes to %s", w->key,
                         value.length == 0 ? "nothing" : "over 4095 bytes");
    struct stage *stage = w->stage;
    bool is_workdir = text_equal(w->key, "workdir");
    AUTO_FREE char *text = is_workdir ? absolute_path(stage, value.data) : buf_take(&value);
    json_object_set_new(stage->config, w->key, json_text(text));
    if (is_workdir && !text_equal(text, "/"))
        json_array_append_new(stage->directories,
                              json_pack("{s:o, s:s*}", "path", json_text(text), "user",
                                        json_get_text(stage->config, "user")));
    return 0;
}

/* A set, as an image's config has it. */
static int apply_words(struct work *w)
{
    const json_t *words = json_object_get(w->step, "words");
    bool are_ports = text_equal(w->key, "exposed_ports");
    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_BUF struct buf value = {0};
        if (expand(w, json_array_get(words, i), &value) < 0)
            return error_failure(w->err->code);
        for (char *rest = value.data, *item; (item = strsep(&rest, are_ports ? " " : ""));) {
            AUTO_FREE char *name =
                xasprintf("%s%s", item, are_ports && !strchr(item, '/') ? "/tcp" : "");
            if (*item)
                json_object_set_new(member_object(w->stage->config, w->key), name, json_object());
        }
    }
    return 0;
}

static json_t *argv_of(const struct work *w)
{
    json_t *command = json_object_get(w->step, "command");
    if (!command)
        return json_deep_copy(json_object_get(w->step, "argv"));
    json_t *argv = json_deep_copy(json_object_get(w->stage->config, "shell"))
                       ?: json_pack("[s, s]", "/bin/sh", "-c");
    json_array_append(argv, command);
    return argv;
}

/* A new ENTRYPOINT is not given the arguments that were meant for the origin's. */
static int apply_argv(struct work *w)
{
    json_object_set_new(w->stage->config, w->key, argv_of(w));
    w->stage->has_own_cmd |= text_equal(w->key, "cmd");
    if (text_equal(w->key, "entrypoint") && !w->stage->has_own_cmd)
        json_object_del(w->stage->config, "cmd");
    return 0;
}

static int apply_text(struct work *w)
{
    json_object_set(w->stage->config, w->key, json_object_get(w->step, "text"));
    return 0;
}

static int apply_start(struct work *w)
{
    json_object_del(w->stage->config, "start");
    json_object_del(w->stage->config, "ready");
    json_object_update_new(w->stage->config,
                           json_pack("{s:O*, s:O*}", "start", json_object_get(w->step, "start"),
                                     "ready", json_object_get(w->step, "ready")));
    return 0;
}

/* Leaves it out if the word is missing. */
static int set_number(struct work *w, const json_t *words, const char *key, json_t *out)
{
    AUTO_BUF struct buf text = {0};
    bool is_mode = text_equal(key, "mode");
    if (!json_object_get(words, key))
        return 0;
    if (expand(w, json_object_get(words, key), &text) < 0)
        return error_failure(w->err->code);
    long number = strtol(buf_text(&text), NULL, is_mode ? 8 : 10);
    if (!text_is_made_of(buf_text(&text), is_mode ? "01234567" : TEXT_DIGITS, 9) ||
        (is_mode && number > 07777))
        return error_set(w->err, ERR_INVALID, "the %s must be %s", key,
                         is_mode ? "octal, such as 755" : "a number");
    return json_object_set_new(out, key, json_integer(number));
}

static int add_mount(struct work *w, const json_t *words, json_t *mounts)
{
    AUTO_BUF struct buf given = {0};
    if (expand(w, json_object_get(words, "path"), &given) < 0)
        return error_failure(w->err->code);
    AUTO_FREE char *path = absolute_path(w->stage, buf_text(&given));
    json_t *mount = json_pack("{s:o}", "path", json_text(path));
    json_array_append_new(mounts, mount);
    return set_number(w, words, "uid", mount) ?: set_number(w, words, "gid", mount) ?: set_number(w, words, "mode", mount);
}

static int apply_run(struct work *w)
{
    const struct stage *stage = w->stage;
    AUTO_JSON json_t *argv = argv_of(w), *env = json_copy(stage->arguments), *mounts = json_array();
    const json_t *given = json_object_get(w->step, "mounts");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (add_mount(w, json_array_get(given, i), mounts) < 0)
            return error_failure(w->err->code);
    for (size_t i = 0; i < json_array_size(argv); i++)
        if (json_string_length(json_array_get(argv, i)) > ARGUMENT_MAX_BYTES)
            return error_set(w->err, ERR_TOO_LARGE,
                             "a command has under 128 KiB: put it in a file, or begin it with #!");
    json_object_update(env, json_object_get(stage->config, "env"));
    const char *user = json_get_text(w->step, "user") ?: json_get_text(stage->config, "user");
    w->action = json_pack("{s:{s:O, s:O*, s:O*, s:O, s:s, s:s*}}", "run", "mounts", mounts, "argv",
                          argv, "script", json_object_get(w->step, "script"), "env", env, "user",
                          user ?: "root", "cwd", workdir_of(stage));
    return 0;
}

static int add_inline_file(struct work *w, const json_t *file, json_t *files)
{
    AUTO_BUF struct buf text = {0}, base64 = {0};
    if (!json_is_true(json_object_get(file, "expands")))
        buf_puts(&text, json_get_text(file, "text") ?: "");
    else if (expand_as(w, json_object_get(file, "text"), true, &text) < 0)
        return error_failure(w->err->code);
    base64_encode(&base64, buf_text(&text), text.length);
    json_array_append_new(files,
                          json_pack("{s:s*, s:s}", "name", json_get_text(file, "name"), "base64",
                                    json_get_text(file, "base64") ?: buf_text(&base64)));
    return 0;
}

static int add_sources(struct work *w, json_t *copy)
{
    const json_t *words = json_object_get(w->step, "sources");
    const json_t *files = json_object_get(w->step, "inline");
    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_BUF struct buf source = {0};
        if (expand(w, json_array_get(words, i), &source) < 0)
            return error_failure(w->err->code);
        if (source.length == 0)
            return error_set(w->err, ERR_INVALID, "a source comes to nothing");
        json_array_append_new(json_object_get(copy, "sources"), json_text(source.data));
    }
    for (size_t i = 0; i < json_array_size(files); i++)
        if (add_inline_file(w, json_array_get(files, i), json_object_get(copy, "inline")) < 0)
            return error_failure(w->err->code);
    return 0;
}

static int apply_copy(struct work *w)
{
    AUTO_BUF struct buf dest = {0}, owner = {0};
    if (expand(w, json_object_get(w->step, "dest"), &dest) < 0 ||
        expand(w, json_object_get(w->step, "owner"), &owner) < 0)
        return error_failure(w->err->code);
    if (owner.length == 0 && w->stage->follows_user)
        buf_puts(&owner, json_get_text(w->stage->config, "user") ?: "");
    const char *given = buf_text(&dest),
               *last = strrchr(given, '/') ? strrchr(given, '/') + 1 : given;
    AUTO_FREE char *path = absolute_path(w->stage, given);

    AUTO_JSON json_t *copy = json_pack(
        "{s:o, s:b, s:[], s:[], s:s*, s:O*, s:O*, s:O*, s:b}", "dest", json_text(path), "into",
        !*last || text_equal(last, ".") || text_equal(last, ".."), "sources", "inline", "owner",
        owner.length > 0 ? owner.data : NULL, "extract", json_object_get(w->step, "extract"),
        "file", json_object_get(w->step, "file"), "picked", json_object_get(w->step, "picked"),
        "packed", json_object_get(w->step, "from") != NULL);
    if (set_number(w, w->step, "mode", copy) < 0 || add_sources(w, copy) < 0)
        return error_failure(w->err->code);
    w->action = json_pack("{s:O}", "copy", copy);
    return 0;
}

static int check_size(const struct stage *stage, struct error *err)
{
    if (json_object_size(json_object_get(stage->config, "env")) > STAGE_VARIABLES_MAX)
        return error_set(err, ERR_TOO_LARGE, "over %d variables", STAGE_VARIABLES_MAX);
    if (json_dumpb(stage->config, NULL, 0, JSON_COMPACT) +
            json_dumpb(stage->arguments, NULL, 0, JSON_COMPACT) >
        STAGE_SETTINGS_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "variables and other settings come to over %zu bytes",
                         STAGE_SETTINGS_MAX_BYTES);
    return 0;
}

static json_t *with_directories(struct stage *stage, json_t *action)
{
    json_object_set_new(action, "directories", stage->directories);
    stage->directories = json_array();
    return action;
}

int stage_apply(struct stage *stage, const json_t *step, json_t **ret, struct error *err)
{
    static const struct {
        const char *op, *key;
        int (*apply)(struct work *w);
    } ops[] = {
        {"run", NULL, apply_run},
        {"copy", NULL, apply_copy},
        {"arg", NULL, apply_pairs},
        {"env", "env", apply_pairs},
        {"label", "labels", apply_pairs},
        {"workdir", "workdir", apply_word},
        {"user", "user", apply_word},
        {"stop_signal", "stop_signal", apply_word},
        {"expose", "exposed_ports", apply_words},
        {"volume", "volumes", apply_words},
        {"shell", "shell", apply_argv},
        {"cmd", "cmd", apply_argv},
        {"entrypoint", "entrypoint", apply_argv},
        {"healthcheck", "healthcheck", apply_text},
        {"start", NULL, apply_start},
    };
    for (size_t i = 0; i < ARRAY_LEN(ops); i++) {
        if (!text_equal(json_get_text(step, "op") ?: "", ops[i].op))
            continue;
        struct work work = {.stage = stage, .step = step, .key = ops[i].key, .err = err};
        if (ops[i].apply(&work) < 0 || (!work.action && check_size(stage, err) < 0))
            return error_failure(err->code);
        *ret = work.action ? with_directories(stage, work.action) : NULL;
        return 0;
    }
    return error_set(err, ERR_UNSUPPORTED, "the step is of a kind that this release lacks");
}

json_t *stage_finish(struct stage *stage)
{
    return json_array_size(stage->directories) > 0 ? with_directories(stage, json_object()) : NULL;
}
