/* From a build of E2B's to a plan of one stage. Its clients have read the Dockerfile, if there was
 * one: what is left of its words is text in which variables are still to be expanded. */
#include "base/text.h"
#include "plan/plan.h"
#include "plan/stage.h"
#include "plan/word.h"

#include <string.h>

#define ESCAPE '\\'
#define DEFAULT_USER "user"
#define ACCOUNT_MAX_BYTES 32
#define KEY_MAX_BYTES 128

/* A login shell's profile may reset PATH, so one that the template has set goes in front again. */
#define LOGIN_SHELL                                                            \
    "[ \"$PATH\" = " STAGE_DEFAULT_PATH " ] || export SPACE_PATH=\"$PATH:\"; " \
    "exec \"$(command -v bash || echo /bin/sh)\" -l -c \"$1\""
#define RESTORE_PATH "PATH=$SPACE_PATH$PATH; unset SPACE_PATH; "

/* The same for the login shells in which clients run commands in the template's sandboxes. */
#define KEEP_PATH                                                                           \
    "(given=$PATH; PATH=" STAGE_DEFAULT_PATH "; file=/etc/profile.d/00-spaceport-path.sh; " \
    "case $given in \"$PATH\" | *\\'*) [ ! -e $file ] || rm $file; exit; esac; "            \
    "mkdir -p /etc/profile.d; "                                                             \
    "printf '%s\\n' \"case :\\$PATH: in *:'$given':*) ;; *) PATH='$given':\\$PATH; esac\" " \
    ">$file); "

/* Gives $1 an account, a home and sudo, unless it has an account. It needs no useradd. */
#define ADD_ACCOUNT                                                                          \
    "grep -qs \"^$1:\" /etc/passwd || { set -e; id=1000; "                                   \
    "while grep -qs \"^[^:]*:[^:]*:$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done; " \
    "mkdir -p /etc/sudoers.d \"/home/$1\"; "                                                 \
    "echo \"$1:x:$id:$id::/home/$1:$(command -v bash || echo /bin/sh)\" >>/etc/passwd; "     \
    "grep -qs \"^$1:\" /etc/group || echo \"$1:x:$id:\" >>/etc/group; "                      \
    "[ ! -f /etc/shadow ] || echo \"$1:*:::::::\" >>/etc/shadow; "                           \
    "[ ! -d /etc/skel ] || cp -R /etc/skel/. \"/home/$1\"; chown -R $id:$id \"/home/$1\"; "  \
    "printf '%s\\n' \"Defaults:$1 !fqdn\" \"$1 ALL=(ALL:ALL) NOPASSWD: ALL\" "               \
    ">\"/etc/sudoers.d/spaceport-$id\"; chmod 440 \"/etc/sudoers.d/spaceport-$id\"; }"

/* What E2B's clients take every sandbox to have. A build with no network still succeeds. */
#define ADD_PROGRAMS                                                                     \
    "has() { command -v \"$1\" >/dev/null; }; lacks=; "                                  \
    "for name in bash sudo curl git; do has $name || lacks=\"$lacks $name\"; done; "     \
    "has pgrep || if has apt-get || has apk; then lacks=\"$lacks procps\"; "             \
    "else lacks=\"$lacks procps-ng\"; fi; "                                              \
    "[ -z \"$lacks\" ] || if has apt-get; then apt-get update -q && "                    \
    "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $lacks " \
    "ca-certificates && apt-get clean; elif has apk; then apk add --no-cache $lacks; "   \
    "elif has dnf; then dnf install -y $lacks; "                                         \
    "elif has pacman; then pacman -Sy --noconfirm $lacks; else false; fi || "            \
    "echo \"the image lacks these, and they could not be installed:$lacks\" >&2; "

struct writer {
    json_t *stage;
    const json_t *given, *args;
    json_t *mark;
    struct error *err;
};

json_t *plan_login_argv(const char *command)
{
    return json_pack("[s, s, s, s, s+]", "/bin/sh", "-c", LOGIN_SHELL, "sh", RESTORE_PATH, command);
}

/* "" if there is none. */
static const char *argument(const struct writer *w, size_t index)
{
    return json_string_value(json_array_get(w->args, index)) ?: "";
}

/* Text with a $ that starts nothing that could be expanded means itself. */
static json_t *expanding_word(const char *text)
{
    AUTO_BUF struct buf word = {0}, ignored = {0};
    buf_puts(&word, "\"");
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == ESCAPE)
            buf_puts(&word, "\\");
        buf_append(&word, at, 1);
    }
    buf_puts(&word, "\"");
    struct word_context context = {.escape = ESCAPE, .only_checks = true};
    struct error why;
    return word_expand(&context, word.data, &ignored, &why) < 0 ? word_literal(text, ESCAPE)
                                                                : json_string(word.data);
}

/* Takes `step`. */
static int add_step(const struct writer *w, const char *op, json_t *step, const char *detail)
{
    AUTO_FREE char *text = xasprintf("%s %s", json_get_text(w->given, "type") ?: "SETUP", detail);
    json_object_set(step, "mark", w->mark);
    if (json_is_true(json_object_get(w->given, "force")))
        json_object_set_new(step, "force", json_true());
    plan_add_step(w->stage, op, step, text, 0);
    return 0;
}

static void add_script(const struct writer *w, const char *script, const char *user,
                       const char *detail)
{
    add_step(w, "run",
             json_pack("{s:[s, s, s, s, s], s:s}", "argv", "/bin/sh", "-c", script, "sh", user,
                       "user", "root"),
             detail);
}

static int write_run(const struct writer *w)
{
    const char *user = argument(w, 1);
    return add_step(w, "run",
                    json_pack("{s:o, s:s*}", "argv", plan_login_argv(argument(w, 0)), "user",
                              *user ? user : NULL),
                    argument(w, 0));
}

static int write_env(const struct writer *w)
{
    if (json_array_size(w->args) % 2 != 0)
        return error_set(w->err, ERR_INVALID, "ENV takes names and values in turn");
    AUTO_JSON json_t *pairs = json_array();
    AUTO_BUF struct buf names = {0};
    bool sets_path = false;
    for (size_t i = 0; i < json_array_size(w->args); i += 2) {
        const char *name = argument(w, i);
        if (!*name || strchr(name, '='))
            return error_set(w->err, ERR_INVALID, "a variable's name is empty, or holds `=`");
        json_array_append_new(pairs, json_pack("[o, o]", word_literal(name, ESCAPE),
                                               expanding_word(argument(w, i + 1))));
        buf_printf(&names, "%s ", name);
        sets_path |= text_equal(name, "PATH");
    }
    add_step(w, "env", json_pack("{s:O}", "pairs", pairs), text_trim(names.data));
    if (sets_path)
        add_script(w, KEEP_PATH, "", "(PATH, for login shells)");
    return 0;
}

static int write_workdir(const struct writer *w)
{
    return add_step(w, "workdir", json_pack("{s:o}", "word", expanding_word(argument(w, 0))),
                    argument(w, 0));
}

static int write_user(const struct writer *w)
{
    const char *name = argument(w, 0);
    bool may_be_new =
        text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_-", ACCOUNT_MAX_BYTES) &&
        !strchr(TEXT_DIGITS "-", *name) && !text_equal(name, "root") &&
        !text_equal(name, DEFAULT_USER);
    if (may_be_new)
        add_script(w, ADD_ACCOUNT, name, "(its account)");
    return add_step(w, "user", json_pack("{s:o}", "word", expanding_word(name)), name);
}

/* The guest knows neither ** nor braces. Since the tar holds only what matched, the directory ahead
 * of the first wildcard then stands for it. The caller frees the result. */
static char *source_pattern(const char *source)
{
    if (!strstr(source, "**") && !(strchr(source, '{') && strchr(source, ',')))
        return xstrdup(source);
    size_t length = strcspn(source, "*?[{");
    while (length > 0 && source[length - 1] != '/')
        length--;
    return length > 0 ? xstrndup(source, length) : xstrdup(".");
}

static int write_copy(const struct writer *w)
{
    const char *dest = argument(w, 1), *owner = argument(w, 2), *mode = argument(w, 3);
    const char *key = json_get_text(w->given, "filesHash") ?: "";
    if (!*dest)
        return error_set(w->err, ERR_INVALID, "COPY takes a source and a destination");
    if (*mode && !text_is_made_of(mode, "01234567", 4))
        return error_set(w->err, ERR_INVALID, "the mode must be octal, such as 0755");
    if (!*key || strlen(key) > KEY_MAX_BYTES)
        return error_set(w->err, ERR_INVALID, "COPY needs a `filesHash` of 1 to %d bytes",
                         KEY_MAX_BYTES);
    AUTO_FREE char *pattern = source_pattern(argument(w, 0));
    AUTO_FREE char *detail = xasprintf("%s %s", argument(w, 0), dest);
    return add_step(w, "copy",
                    json_pack("{s:[o], s:o, s:o*, s:s*, s:s, s:b}", "sources",
                              word_literal(pattern, ESCAPE), "dest", expanding_word(dest), "owner",
                              *owner ? expanding_word(owner) : NULL, "mode", *mode ? mode : NULL,
                              "cache_key", key, "picked", true),
                    detail);
}

static int write_step(struct writer *w)
{
    static const struct {
        const char *type;
        size_t most_args;
        int (*write)(const struct writer *w);
    } kinds[] = {
        {"RUN", 2, write_run},
        {"COPY", 4, write_copy},
        {"ENV", (size_t)2 * STAGE_VARIABLES_MAX, write_env},
        {"WORKDIR", 1, write_workdir},
        {"USER", 1, write_user},
    };
    w->args = json_object_get(w->given, "args");
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (!text_equal(json_get_text(w->given, "type") ?: "", kinds[i].type))
            continue;
        bool is_valid = *argument(w, 0) && json_array_size(w->args) <= kinds[i].most_args;
        for (size_t j = 0; j < json_array_size(w->args); j++)
            is_valid &= json_is_string(json_array_get(w->args, j));
        if (!is_valid)
            return error_set(w->err, ERR_INVALID,
                             "%s takes 1 to %zu strings as `args`, of which the first is not empty",
                             kinds[i].type, kinds[i].most_args);
        return kinds[i].write(w);
    }
    return error_set(w->err, ERR_INVALID, "`type` must be RUN, COPY, ENV, WORKDIR or USER");
}

int plan_from_e2b(const char *image, const char *template, const json_t *steps, json_t **ret,
                  struct error *err)
{
    if (json_array_size(steps) > PLAN_STEPS_MAX)
        return error_set(err, ERR_INVALID, "over %d steps", PLAN_STEPS_MAX);
    AUTO_JSON json_t *plan = plan_new(ESCAPE), *base = json_string("base");
    json_object_set_new(plan, "default_user", json_string(DEFAULT_USER));
    AUTO_FREE char *text = xasprintf("FROM %s", template ?: image);
    json_t *origin = json_pack("{s:s}", template ? "template" : "image", template ?: image);
    struct writer w = {.stage = plan_add_stage(plan, origin, text, 0), .mark = base, .err = err};
    json_object_set(w.stage, "mark", base);
    if (!template)
        add_script(&w, KEEP_PATH ADD_PROGRAMS ADD_ACCOUNT, DEFAULT_USER,
                   "(usual programs, and `user`)");

    for (size_t i = 0; i < json_array_size(steps); i++) {
        AUTO_JSON json_t *mark = json_sprintf("%zu", i + 1);
        w.given = json_array_get(steps, i);
        w.mark = mark;
        if (write_step(&w) < 0)
            return error_wrap(err, "steps[%zu]", i);
    }
    plan_aim_at(plan, 0);
    *ret = take(&plan);
    return 0;
}
