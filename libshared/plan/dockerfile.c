/* From a Dockerfile's instructions to a plan. All that does not depend on an image is settled here:
 * the arguments, FROM, and which stage a name means. */
#include "base/text.h"
#include "plan/lines.h"
#include "plan/plan.h"
#include "plan/word.h"

#include <string.h>
#include <strings.h>

#define WORDS_MAX 1024
#define MOUNTS_MAX 32
#define REFERENCE_MAX_BYTES 512
#define STAGE_NAME_MAX_BYTES 128

struct compiler {
    struct lines lines;
    json_t *plan;
    json_t *arguments, *unused; /* what the caller gave, and those that no ARG has named */
    json_t *globals;            /* of the ARGs before the first FROM */
    json_t *indexes;            /* of stages, by name and by number */
    size_t from_count, step_count;
    json_t *stage; /* the one that is being read; NULL before the first FROM */
    size_t stage_index;

    const struct instruction *now;
    const char *op;
    const char *rest; /* of the instruction, after its flags */
    json_t *flags;    /* by name; "mount" is an array of them all */
    struct error *err;
};

static int refuse(const struct compiler *c, const char *wanted)
{
    return error_set(c->err, ERR_INVALID, "%s takes %s", c->now->keyword, wanted);
}

static int add_step(struct compiler *c, json_t *step)
{
    plan_add_step(c->stage, c->op, step, c->now->text.data, c->now->line);
    return 0;
}

static int check_word(const struct compiler *c, const char *word, bool is_document)
{
    struct word_context context = {
        .escape = c->lines.escape, .is_document = is_document, .only_checks = true};
    AUTO_BUF struct buf ignored = {0};
    return word_expand(&context, word ?: "", &ignored, c->err);
}

static int expand_globally(const struct compiler *c, const char *word, struct buf *out)
{
    struct word_context context = {.escape = c->lines.escape, .variables = {c->globals}};
    if (word_expand(&context, word, out, c->err) < 0)
        return error_failure(c->err->code);
    if (out->length > KIB(8))
        return error_set(c->err, ERR_TOO_LARGE, "a value comes to over 8 KiB");
    return 0;
}

/* NULL unless the text is a JSON array of strings. */
static json_t *as_argv(const char *text)
{
    AUTO_JSON json_t *list = NULL;
    struct error ignored;
    if (*text != '[' || json_parse_at_most(text, strlen(text), 4096, &list, &ignored) < 0)
        return NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return take(&list);
}

/* The instruction's words, checked. */
static int split(const struct compiler *c, bool may_be_json, json_t **ret)
{
    AUTO_JSON json_t *words =
        (may_be_json ? as_argv(c->rest) : NULL) ?: word_split(c->rest, c->lines.escape);
    if (json_array_size(words) > WORDS_MAX)
        return error_set(c->err, ERR_INVALID, "%s has over %d words", c->now->keyword, WORDS_MAX);
    for (size_t i = 0; i < json_array_size(words); i++)
        if (check_word(c, json_string_value(json_array_get(words, i)), false) < 0)
            return error_failure(c->err->code);
    *ret = take(&words);
    return 0;
}

static const char *word_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

static json_t *find_stage(const struct compiler *c, const char *name)
{
    AUTO_FREE char *key = text_lower(xstrdup(name));
    return json_object_get(c->indexes, key);
}

/* Returns the new stage's index. */
static int add_stage(struct compiler *c, const char *name, const json_t *earlier)
{
    size_t index = json_array_size(json_object_get(c->plan, "stages"));
    if (index == PLAN_STAGES_MAX)
        return error_set(c->err, ERR_INVALID, "over %d stages and images", PLAN_STAGES_MAX);
    if (!text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-/:@[]", REFERENCE_MAX_BYTES))
        return error_set(c->err, ERR_INVALID, "`%.100s` is not the name of an image%s", name,
                         *name ? "" : "; does an ARG lack its value?");
    json_t *origin = earlier                       ? json_pack("{s:O}", "stage", earlier)
                     : text_equal(name, "scratch") ? json_pack("{s:b}", "scratch", true)
                                                   : json_pack("{s:s}", "name", name);
    AUTO_FREE char *text = xasprintf("FROM %s", name);
    plan_add_stage(c->plan, origin, text, c->now->line);
    return (int)index;
}

static int name_stage(struct compiler *c, const char *name)
{
    AUTO_FREE char *key = text_lower(xstrdup(name));
    if (!text_is_made_of(key, TEXT_LOWER TEXT_DIGITS "._-", STAGE_NAME_MAX_BYTES) ||
        !strchr(TEXT_LOWER, *key))
        return error_set(c->err, ERR_INVALID,
                         "a stage's name is a letter, then letters, digits, `.`, `_` and `-`");
    if (json_object_get(c->indexes, key))
        return error_set(c->err, ERR_INVALID, "there is a stage `%s` already", key);
    json_object_set_new(c->indexes, key, json_integer((json_int_t)c->stage_index));
    return 0;
}

static int compile_from(struct compiler *c)
{
    AUTO_JSON json_t *words = NULL;
    AUTO_BUF struct buf name = {0}, platform = {0};
    if (split(c, false, &words) < 0)
        return error_failure(c->err->code);
    size_t count = json_array_size(words);
    if (count != 1 && (count != 3 || strcasecmp(word_at(words, 1), "AS") != 0))
        return refuse(c, "an image, and perhaps AS NAME");
    if (expand_globally(c, word_at(words, 0), &name) < 0 ||
        expand_globally(c, json_get_text(c->flags, "platform") ?: "linux/amd64", &platform) < 0)
        return error_failure(c->err->code);
    if (!text_equal(buf_text(&platform), "linux/amd64") &&
        !text_equal(buf_text(&platform), "linux/x86_64"))
        return error_set(c->err, ERR_UNSUPPORTED, "the only platform is linux/amd64");

    bool is_number = text_is_made_of(buf_text(&name), TEXT_DIGITS, SIZE_MAX);
    int index = add_stage(c, buf_text(&name), is_number ? NULL : find_stage(c, buf_text(&name)));
    if (index < 0)
        return index;
    c->stage_index = (size_t)index;
    c->stage = json_array_get(json_object_get(c->plan, "stages"), c->stage_index);
    AUTO_FREE char *number = xasprintf("%zu", c->from_count++);
    json_object_set_new(c->indexes, number, json_integer(index));
    return count == 3 ? name_stage(c, word_at(words, 2)) : 0;
}

/* Adds to `pairs` unless the argument has no value. */
static int declare_argument(struct compiler *c, const char *word, json_t *pairs)
{
    const char *equals = strchr(word, '=');
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
    if (!text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_.-", 128))
        return refuse(c, "NAME or NAME=DEFAULT");
    json_object_del(c->unused, name);
    const char *known = json_get_text(c->arguments, name);
    if (!known && !equals)
        known = json_get_text(c->globals, name);
    if (!known && !equals)
        return 0;
    if (c->stage) {
        json_t *value = known ? word_literal(known, c->lines.escape) : json_string(equals + 1);
        json_array_append_new(pairs, json_pack("[s, o]", name, value));
        return 0;
    }
    AUTO_BUF struct buf value = {0};
    if (!known && expand_globally(c, equals + 1, &value) < 0)
        return error_failure(c->err->code);
    json_object_set_new(c->globals, name, json_text(known ?: buf_text(&value)));
    return 0;
}

/* Each counts as a step, since each can make the plan larger than its text. */
static int compile_arg(struct compiler *c)
{
    AUTO_JSON json_t *words = NULL, *pairs = json_array();
    if (split(c, false, &words) < 0)
        return error_failure(c->err->code);
    c->step_count += json_array_size(words) - 1;
    for (size_t i = 0; i < json_array_size(words); i++)
        if (declare_argument(c, word_at(words, i), pairs) < 0)
            return error_failure(c->err->code);
    return c->stage ? add_step(c, json_pack("{s:O}", "pairs", pairs)) : 0;
}

static int compile_pairs(struct compiler *c)
{
    static const char forms[] = "NAME=VALUE pairs, or one NAME and its value";
    size_t length = word_length(c->rest, c->lines.escape);
    if (!memchr(c->rest, '=', length)) {
        const char *value = c->rest + length + strspn(c->rest + length, " \t");
        if (!*value)
            return refuse(c, forms);
        return check_word(c, c->rest, false)
                   ?: add_step(c, json_pack("{s:[[s%, s]]}", "pairs", c->rest, length, value));
    }
    AUTO_JSON json_t *words = NULL, *pairs = json_array();
    if (split(c, false, &words) < 0)
        return error_failure(c->err->code);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = word_at(words, i), *equals = strchr(word, '=');
        if (!equals || equals == word)
            return refuse(c, forms);
        json_array_append_new(pairs,
                              json_pack("[s%, s]", word, (size_t)(equals - word), equals + 1));
    }
    return add_step(c, json_pack("{s:O}", "pairs", pairs));
}

static int compile_maintainer(struct compiler *c)
{
    return add_step(c, json_pack("{s:[[s, o]]}", "pairs", "maintainer",
                                 word_literal(c->rest, c->lines.escape)));
}

static int compile_word(struct compiler *c)
{
    return check_word(c, c->rest, false) ?: add_step(c, json_pack("{s:s}", "word", c->rest));
}

static int compile_words(struct compiler *c)
{
    json_t *words = NULL;
    return split(c, true, &words) ?: add_step(c, json_pack("{s:o}", "words", words));
}

static int compile_text(struct compiler *c)
{
    return add_step(c, json_object());
}

static int compile_shell(struct compiler *c)
{
    AUTO_JSON json_t *argv = as_argv(c->rest);
    if (json_array_size(argv) == 0)
        return refuse(c, "a JSON array, such as [\"/bin/bash\", \"-c\"]");
    return add_step(c, json_pack("{s:O}", "argv", argv));
}

static json_t *command_of(const char *text)
{
    json_t *argv = as_argv(text);
    return argv ? json_pack("{s:o}", "argv", argv) : json_pack("{s:s}", "command", text);
}

static int compile_command(struct compiler *c)
{
    return add_step(c, command_of(c->rest));
}

/* A cache may be empty at any time, so an empty directory stands in for one. */
static int add_mount(const struct compiler *c, const char *options, json_t *mounts)
{
    AUTO_FREE char *copy = xstrdup(options);
    AUTO_JSON json_t *mount = json_object();
    bool is_scratch = false;
    for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        AUTO_FREE char *padded = xasprintf(" %s ", key);
        if (check_word(c, value, false) < 0)
            return error_failure(c->err->code);
        if (text_equal(key, "type"))
            is_scratch = value && (text_equal(value, "cache") || text_equal(value, "tmpfs"));
        else if (value && strstr(" target dst destination ", padded))
            json_object_set_new(mount, "path", json_string(value));
        else if (value && strstr(" uid gid mode ", padded))
            json_object_set_new(mount, key, json_string(value));
        else if (!strstr(" id sharing size ", padded))
            return error_set(c->err, ERR_UNSUPPORTED, "RUN --mount with `%.40s` is not supported",
                             key);
        if (text_equal(key, "type") && !is_scratch)
            break;
    }
    if (!is_scratch)
        return error_set(c->err, ERR_UNSUPPORTED,
                         "RUN --mount is supported only with type=cache or type=tmpfs");
    if (!json_object_get(mount, "path"))
        return error_set(c->err, ERR_INVALID, "RUN --mount needs a target");
    if (!json_object_get(mount, "mode") && strstr(options, "type=tmpfs"))
        json_object_set_new(mount, "mode", json_string("1777"));
    json_array_append(mounts, mount);
    return 0;
}

static json_t *command_with_documents(const struct compiler *c)
{
    const json_t *documents = c->now->documents, *first = json_array_get(documents, 0);
    if (!first)
        return command_of(c->rest);
    if (text_equal(c->rest, json_get_text(first, "word"))) {
        const char *text = json_get_text(first, "text");
        return json_pack("{s:s}", text_after(text, "#!") ? "script" : "command", text);
    }
    AUTO_BUF struct buf command = {0};
    buf_printf(&command, "%s\n", c->rest);
    for (size_t i = 0; i < json_array_size(documents); i++)
        buf_puts(&command, json_get_text(json_array_get(documents, i), "raw"));
    return json_pack("{s:s}", "command", command.data);
}

static int compile_run(struct compiler *c)
{
    const char *network = json_get_text(c->flags, "network");
    if (network && !text_equal(network, "default"))
        return error_set(c->err, ERR_UNSUPPORTED,
                         "RUN --network is not supported: the build's policy holds for every step");
    AUTO_JSON json_t *step = command_with_documents(c), *mounts = json_array();
    const json_t *argv = json_object_get(step, "argv"), *given = json_object_get(c->flags, "mount");
    if (argv && json_array_size(argv) == 0)
        return refuse(c, "a command");
    if (json_array_size(given) > MOUNTS_MAX)
        return error_set(c->err, ERR_INVALID, "over %d mounts", MOUNTS_MAX);
    for (size_t i = 0; i < json_array_size(given); i++)
        if (add_mount(c, word_at(given, i), mounts) < 0)
            return error_failure(c->err->code);
    json_object_set(step, "mounts", mounts);
    return add_step(c, take(&step));
}

/* An image becomes a stage of its own, with no steps. */
static int set_source_stage(struct compiler *c, const char *word, json_t *step)
{
    AUTO_BUF struct buf text = {0};
    if (expand_globally(c, word, &text) < 0)
        return error_failure(c->err->code);
    const char *name = buf_text(&text);
    const json_t *known = find_stage(c, name);
    if (!known && text_is_made_of(name, TEXT_DIGITS, SIZE_MAX))
        return error_set(c->err, ERR_INVALID, "there is no earlier stage %.20s", name);
    int index = known ? (int)json_integer_value(known) : add_stage(c, name, NULL);
    if (index < 0)
        return index;
    if ((size_t)index == c->stage_index)
        return error_set(c->err, ERR_INVALID, "a stage cannot copy from itself");
    json_object_set_new(step, "from", json_integer(index));
    return 0;
}

static int add_source(const struct compiler *c, const char *word, size_t *documents_used,
                      json_t *step)
{
    const json_t *document = json_array_get(c->now->documents, *documents_used);
    if (document && text_equal(word, json_get_text(document, "word"))) {
        ++*documents_used;
        const char *text = json_get_text(document, "text");
        bool expands = json_is_true(json_object_get(document, "expands"));
        json_array_append_new(json_object_get(step, "inline"),
                              json_pack("{s:s, s:s, s:b}", "name", json_get_text(document, "name"),
                                        "text", text, "expands", expands));
        return expands ? check_word(c, text, true) : 0;
    }
    if (json_object_get(step, "extract") && (strstr(word, "://") || text_after(word, "git@")))
        return error_set(c->err, ERR_UNSUPPORTED,
                         "ADD of a URL is not supported: fetch it with RUN curl or RUN git");
    json_array_append_new(json_object_get(step, "sources"), json_string(word));
    return 0;
}

static int compile_copy(struct compiler *c)
{
    const char *from = json_get_text(c->flags, "from"), *owner = json_get_text(c->flags, "chown"),
               *mode = json_get_text(c->flags, "chmod");
    AUTO_JSON json_t *words = NULL;
    if (split(c, true, &words) < 0 || check_word(c, owner, false) < 0 ||
        check_word(c, mode, false) < 0)
        return error_failure(c->err->code);
    size_t count = json_array_size(words), documents_used = 0;
    if (count < 2)
        return refuse(c, "one or more sources, and a destination");
    if (mode && !strchr(mode, '$') && !text_is_made_of(mode, "01234567\"'", 7))
        return error_set(c->err, ERR_UNSUPPORTED, "--chmod takes an octal mode, such as 755");

    AUTO_JSON json_t *step =
        json_pack("{s:s, s:[], s:[], s:s*, s:s*, s:o*}", "dest", word_at(words, count - 1),
                  "sources", "inline", "owner", owner, "mode", mode, "extract",
                  text_equal(c->now->keyword, "ADD") ? json_true() : NULL);
    for (size_t i = 0; i + 1 < count; i++)
        if (add_source(c, word_at(words, i), &documents_used, step) < 0)
            return error_failure(c->err->code);
    if (documents_used < json_array_size(c->now->documents))
        return refuse(c, "here-documents only as sources, written <<NAME with no space");
    return (from ? set_source_stage(c, from, step) : 0) ?: add_step(c, take(&step));
}

static const struct kind {
    const char *keyword, *op;
    int (*compile)(struct compiler *c);
    const char *flags; /* each between spaces; NULL if "--" means nothing to it */
} kinds[] = {
    {"FROM", NULL, compile_from, " platform "},
    {"ARG", "arg", compile_arg, ""},
    {"RUN", "run", compile_run, " network mount "},
    {"COPY", "copy", compile_copy, " from chown chmod link "},
    {"ADD", "copy", compile_copy, " chown chmod link "},
    {"ENV", "env", compile_pairs, ""},
    {"LABEL", "label", compile_pairs, ""},
    {"MAINTAINER", "label", compile_maintainer, NULL},
    {"WORKDIR", "workdir", compile_word, ""},
    {"USER", "user", compile_word, ""},
    {"STOPSIGNAL", "stop_signal", compile_word, ""},
    {"EXPOSE", "expose", compile_words, ""},
    {"VOLUME", "volume", compile_words, ""},
    {"SHELL", "shell", compile_shell, ""},
    {"CMD", "cmd", compile_command, NULL},
    {"ENTRYPOINT", "entrypoint", compile_command, NULL},
    {"HEALTHCHECK", "healthcheck", compile_text, NULL},
};

static int read_flags(struct compiler *c, const char *known)
{
    while (known && text_after(c->rest, "--")) {
        size_t length = word_length(c->rest, c->lines.escape);
        AUTO_FREE char *name = xstrndup(c->rest + 2, length - 2);
        char *value = strchrnul(name, '=');
        if (*value)
            *value++ = '\0';
        AUTO_FREE char *padded = xasprintf(" %s ", name);
        if (!strstr(known, padded) || strchr(name, ' '))
            return error_set(c->err, ERR_UNSUPPORTED, "%s --%.40s is not supported",
                             c->now->keyword, name);
        if (!*value && !text_equal(name, "link"))
            return error_set(c->err, ERR_INVALID, "write --%s=VALUE", name);
        if (text_equal(name, "mount"))
            json_array_append_new(json_object_get(c->flags, name), json_string(value));
        else
            json_object_set_new(c->flags, name, json_string(value));
        c->rest += length + strspn(c->rest + length, " \t");
    }
    return 0;
}

static int compile_instruction(struct compiler *c)
{
    const struct instruction *instruction = c->now;
    const struct kind *kind = kinds;
    while (kind < kinds + ARRAY_LEN(kinds) && !text_equal(kind->keyword, instruction->keyword))
        kind++;
    if (kind == kinds + ARRAY_LEN(kinds))
        return error_set(c->err, ERR_UNSUPPORTED, "the instruction %s is not supported",
                         instruction->keyword);
    if (!c->stage && kind->compile != compile_from && kind->compile != compile_arg)
        return error_set(c->err, ERR_INVALID, "only ARG can come before the first FROM");

    c->op = kind->op;
    c->rest = instruction->rest;
    json_object_clear(c->flags);
    json_object_set_new(c->flags, "mount", json_array());
    if (read_flags(c, kind->flags) < 0)
        return error_failure(c->err->code);
    if (!*c->rest)
        return refuse(c, "at least one argument");
    if (kind->compile(c) < 0)
        return error_failure(c->err->code);
    if (++c->step_count > PLAN_STEPS_MAX)
        return error_set(c->err, ERR_INVALID, "over %d instructions", PLAN_STEPS_MAX);
    return 0;
}

static int compile_all(struct compiler *c, const char *target)
{
    for (int result = 1; result > 0;) {
        AUTO(instruction_free) struct instruction instruction = {0};
        result = lines_next(&c->lines, &instruction, c->err);
        c->now = &instruction;
        bool has_failed = result < 0 || (result > 0 && compile_instruction(c) < 0);
        c->now = NULL;
        if (has_failed)
            return error_wrap(c->err, "line %d", instruction.line);
    }
    if (!c->stage)
        return error_set(c->err, ERR_INVALID, "there is no FROM");
    const json_t *chosen = target ? find_stage(c, target) : NULL;
    if (target && !chosen)
        return error_set(c->err, ERR_INVALID, "there is no stage `%.128s`", target);
    plan_aim_at(c->plan, chosen ? (size_t)json_integer_value(chosen) : c->stage_index);

    for (void *at = json_object_iter(c->unused); at; at = json_object_iter_next(c->unused, at))
        json_array_append_new(
            json_object_get(c->plan, "warnings"),
            json_sprintf("no ARG declares the build argument %s", json_object_iter_key(at)));
    return 0;
}

static json_t *platform_arguments(void)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:s}", "TARGETPLATFORM", "linux/amd64",
                     "TARGETOS", "linux", "TARGETARCH", "amd64", "TARGETVARIANT", "",
                     "BUILDPLATFORM", "linux/amd64", "BUILDOS", "linux", "BUILDARCH", "amd64",
                     "BUILDVARIANT", "");
}

int plan_from_dockerfile(const char *text, json_t *arguments, const char *target, json_t **ret,
                         struct error *err)
{
    if (strlen(text) > DOCKERFILE_MAX_BYTES)
        return error_set(err, ERR_INVALID, "it is over %zu bytes", DOCKERFILE_MAX_BYTES);
    if (!text_is_utf8(text, strlen(text)))
        return error_set(err, ERR_INVALID, "it is not UTF-8");
    AUTO_JSON json_t *unused = json_copy(arguments), *globals = platform_arguments(),
                     *indexes = json_object(), *flags = json_object();
    struct compiler c = {.arguments = arguments,
                         .unused = unused,
                         .globals = globals,
                         .indexes = indexes,
                         .flags = flags,
                         .err = err};
    int result = lines_open(&c.lines, text, err);
    AUTO_JSON json_t *plan = plan_new(c.lines.escape);
    c.plan = plan;
    result = result ?: compile_all(&c, target);
    lines_close(&c.lines);
    if (result == 0)
        *ret = take(&plan);
    return result;
}
