/* The input serves as a client's frame, message, header and path, and as a guest's answers. */
#include "base/message.h"
#include "e2b/envd/entry.h"
#include "e2b/envd/envelope.h"
#include "e2b/envd/names.h"
#include "e2b/envd/process_body.h"

#include <assert.h>
#include <string.h>

static void take_as_message(const char *text, size_t size)
{
    struct error err;
    AUTO_JSON json_t *framed = NULL, *message = NULL, *command = NULL;
    assert(envelope_parse(text, size, KIB(1), &framed, &err) <= (ssize_t)size);
    if (json_parse(text, size, &message, &err) < 0)
        return;
    if (process_parse_start(message, &command, &err) == 0)
        assert(json_array_size(json_object_get(command, "argv")) > 0);
    struct selector selector;
    if (process_parse_selector(message, &selector, &err) == 0)
        assert(!selector.pid != !*selector.tag);
    AUTO_BUF struct buf input = {0};
    process_parse_input(message, &input, &(bool){0}, &err);
    process_parse_signal(message, &(int){0}, &err);
}

static void take_as_names(const char *text)
{
    struct error err;
    char user[ENVD_USER_SIZE], *path;
    if (envd_user_parse(text, user, &err) == 0)
        assert(!strchr(user, ':'));
    if (envd_path_parse(text, "path", &path, &err) < 0)
        return;
    AUTO_FREE char *clean = envd_path_clean("/home", path), *again = envd_path_clean("", clean);
    assert(*clean == '/' && envd_path_compare(clean, again) == 0 && *envd_path_name(clean));
}

static void take_as_answers(const uint8_t *data, size_t size)
{
    AUTO_MESSAGE Guest__WatchEvent *event = guest__watch_event__unpack(NULL, size, data);
    json_decref(event ? entry_event_json(event) : NULL);
    AUTO_MESSAGE Guest__FileEntry *entry = guest__file_entry__unpack(NULL, size, data);
    if (entry && transfer_entry_is_sound(entry)) {
        AUTO_JSON json_t *shown = entry_json(entry);
        assert(json_get_text(shown, "modifiedTime"));
    }
    AUTO_MESSAGE Guest__Process *process = guest__process__unpack(NULL, size, data);
    if (process) {
        AUTO_JSON json_t *info = process_info_json(process);
        AUTO_JSON json_t *end = process->exit ? process_end_json(process->exit) : json_null();
        assert(info && end);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    take_as_message((const char *)data, size);
    take_as_names(text);
    take_as_answers(data, size);
    assert(process_unfinished_bytes((const char *)data, size) <= MIN(size, 3));
    return 0;
}
