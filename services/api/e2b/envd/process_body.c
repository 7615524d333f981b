#include "e2b/envd/process_body.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "dialect/shape.h"
#include "e2b/envd/names.h"
#include "guest/terminal.h"

#include <signal.h>
#include <string.h>

#define TAG_MAX_BYTES 256
#define NOTE_ITEMS_MAX 8192

static int check_tag(const json_t *tag, struct error *err)
{
    if (json_string_length(tag) > TAG_MAX_BYTES)
        return error_set(err, ERR_INVALID, "`tag` is over %d bytes", TAG_MAX_BYTES);
    return 0;
}

int process_parse_selector(const json_t *message, struct selector *ret, struct error *err)
{
    json_t *process, *pid, *tag;
    if (shape_unpack(message, MEMBERS({"process", JSON_OBJECT, true, &process}), err) < 0 ||
        shape_unpack(process,
                     MEMBERS({"pid", JSON_INTEGER, false, &pid}, {"tag", JSON_STRING, false, &tag}),
                     err) < 0 ||
        shape_check_range(pid, REASON_FIELD("pid"), 1, UINT32_MAX, err) < 0 ||
        check_tag(tag, err) < 0)
        return ERR_INVALID;
    if (!pid == (json_string_length(tag) == 0))
        return error_set(err, ERR_INVALID, "`process` must have either `pid` or `tag`");
    *ret = (struct selector){(uint32_t)json_integer_value(pid), json_string_value(tag) ?: ""};
    return 0;
}

int process_parse_size(const json_t *message, struct terminal_size *ret, struct error *err)
{
    json_t *pty, *size, *columns, *rows;
    if (shape_unpack(message, MEMBERS({"pty", JSON_OBJECT, true, &pty}), err) < 0 ||
        shape_unpack(pty, MEMBERS({"size", JSON_OBJECT, true, &size}), err) < 0 ||
        shape_unpack(
            size,
            MEMBERS({"cols", JSON_INTEGER, false, &columns}, {"rows", JSON_INTEGER, false, &rows}),
            err) < 0 ||
        shape_check_range(columns, REASON_FIELD("cols"), 0, TERMINAL_SIDE_MAX, err) < 0 ||
        shape_check_range(rows, REASON_FIELD("rows"), 0, TERMINAL_SIDE_MAX, err) < 0)
        return ERR_INVALID;
    /* A client whose own output is no terminal sends no size. */
    *ret = (struct terminal_size){(uint32_t)json_integer_value(columns) ?: 80,
                                  (uint32_t)json_integer_value(rows) ?: 24};
    return 0;
}

static int check_strings(json_t *args, json_t *envs, struct error *err)
{
    for (size_t i = 0; i < json_array_size(args); i++)
        if (!json_is_string(json_array_get(args, i)))
            return error_set(err, ERR_INVALID, "`args` must be strings");
    const char *name;
    json_t *value;
    json_object_foreach(envs, name, value) {
        if (!json_is_string(value))
            return error_set(err, ERR_INVALID, "`envs.%.64s` must be a string", name);
    }
    return 0;
}

int process_parse_start(const json_t *message, json_t **ret, struct error *err)
{
    json_t *process, *pty, *tag, *has_stdin, *cmd, *args, *envs, *cwd;
    struct terminal_size size = {0};
    char *directory;
    if (shape_unpack(message,
                     MEMBERS({"process", JSON_OBJECT, true, &process},
                             {"pty", JSON_OBJECT, false, &pty}, {"tag", JSON_STRING, false, &tag},
                             {"stdin", JSON_TRUE, false, &has_stdin}),
                     err) < 0 ||
        shape_unpack(process,
                     MEMBERS({"cmd", JSON_STRING, true, &cmd}, {"args", JSON_ARRAY, false, &args},
                             {"envs", JSON_OBJECT, false, &envs},
                             {"cwd", JSON_STRING, false, &cwd}),
                     err) < 0 ||
        check_strings(args, envs, err) < 0 || check_tag(tag, err) < 0 ||
        (pty && process_parse_size(message, &size, err) < 0) ||
        envd_path_parse(json_string_value(cwd), "cwd", &directory, err) < 0)
        return ERR_INVALID;

    json_t *argv = json_pack("[O]", cmd);
    json_array_extend(argv, args);
    /* The agent keeps this for List, which shows both as they were sent. */
    AUTO_JSON json_t *given = json_pack("{s:O*, s:O*}", "envs", envs, "cwd", cwd);
    AUTO_FREE char *note = json_format(given);
    *ret = json_pack("{s:o, s:O*, s:s, s:b, s:O*, s:s, s:b, s:i, s:i}", "argv", argv, "env", envs,
                     "cwd", directory, "cwd_from_home", true, "tag", tag, "note", note, "stdin",
                     pty || !json_is_false(has_stdin), "cols", (int)size.columns, "rows",
                     (int)size.rows);
    return 0;
}

int process_parse_input(const json_t *message, struct buf *out, bool *ret_is_pty, struct error *err)
{
    json_t *input, *piped, *typed;
    if (shape_unpack(message, MEMBERS({"input", JSON_OBJECT, true, &input}), err) < 0 ||
        shape_unpack(
            input,
            MEMBERS({"stdin", JSON_STRING, false, &piped}, {"pty", JSON_STRING, false, &typed}),
            err) < 0)
        return ERR_INVALID;
    if (!piped == !typed)
        return error_set(err, ERR_INVALID, "`input` must have either `stdin` or `pty`");
    const char *text = json_string_value(piped ?: typed);
    if (!base64_decode(out, text, strlen(text)) && !base64url_decode(out, text, strlen(text)))
        return error_set(err, ERR_INVALID, "`input` must be in base64");
    *ret_is_pty = typed != NULL;
    return 0;
}

int process_parse_signal(const json_t *message, int *ret, struct error *err)
{
    const json_t *signal = json_object_get(message, "signal");
    const char *name = json_string_value(signal) ?: "";
    if (text_equal(name, "SIGNAL_SIGKILL") || json_integer_value(signal) == SIGKILL)
        *ret = SIGKILL;
    else if (text_equal(name, "SIGNAL_SIGTERM") || json_integer_value(signal) == SIGTERM)
        *ret = SIGTERM;
    else
        return error_set(err, ERR_INVALID, "`signal` must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    return 0;
}

json_t *process_info_json(const Guest__Process *process)
{
    json_t *args = json_array();
    for (size_t i = 1; i < process->n_argv; i++)
        json_array_append_new(args, json_text(process->argv[i]));
    json_t *config = json_pack(
        "{s:o, s:o}", "cmd", json_text(process->n_argv > 0 ? process->argv[0] : ""), "args", args);

    /* One that this dialect did not start has no note. */
    AUTO_JSON json_t *note = NULL;
    json_t *envs, *cwd;
    struct error ignored;
    if (json_parse_at_most(process->note, strlen(process->note), NOTE_ITEMS_MAX, &note, &ignored) <
            0 ||
        shape_unpack(
            note, MEMBERS({"envs", JSON_OBJECT, false, &envs}, {"cwd", JSON_STRING, false, &cwd}),
            &ignored) < 0 ||
        check_strings(NULL, envs, &ignored) < 0) {
        json_object_set_new(config, "cwd", json_text(process->cwd));
    } else {
        json_object_set(config, "envs", envs);
        json_object_set(config, "cwd", cwd);
    }
    return json_pack("{s:I, s:o, s:o*}", "pid", (json_int_t)process->pid, "config", config, "tag",
                     *process->tag ? json_text(process->tag) : NULL);
}

json_t *process_end_json(const Guest__Exit *exit)
{
    bool has_exited = exit->status == GUEST__EXIT_STATUS__EXIT_STATUS_EXITED;
    char status[80];
    if (has_exited) {
        text_format(status, sizeof(status), "exit status %d", exit->code);
    } else {
        const char *name = sigdescr_np(exit->signal) ?: "Unknown";
        text_format(status, sizeof(status), "signal: %c%s", *name | ' ', name + 1);
    }
    json_t *end = json_pack("{s:i, s:b, s:s}", "exitCode", has_exited ? exit->code : -1, "exited",
                            has_exited, "status", status);
    const char *cause = exit->oom_killed     ? " (the sandbox ran out of memory)"
                        : exit->out_of_tasks ? " (the sandbox has too many processes)"
                        : exit->disk_full    ? " (the sandbox's disk is full)"
                                             : "";
    if (!has_exited || exit->code != 0)
        json_object_set_new(end, "error", json_sprintf("%s%s", status, cause));
    return end;
}

size_t process_unfinished_bytes(const char *data, size_t length)
{
    for (size_t count = 1; count <= MIN(length, 3); count++) {
        unsigned char byte = (unsigned char)data[length - count];
        if ((byte & 0xc0) == 0x80)
            continue;
        size_t whole = byte > 0xf4 ? 0 : byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc2 ? 2 : 0;
        return count < whole ? count : 0;
    }
    return 0;
}
