#include "verbs/resolve.h"

#include "base/id.h"
#include "base/text.h"
#include "client/reply.h"
#include "json/json.h"

#include <string.h>

#define SHORT_ID_LENGTH 12
#define PREFIX_MIN_LENGTH 4
#define CANDIDATES_SHOWN 5

const struct kind kind_sandbox = {"sandbox", "sbx_", "id", "name"};
const struct kind kind_process = {"process", "proc_", "id", "name"};
const struct kind kind_snapshot = {"snapshot", "snap_", "id", "label"};
static const struct kind kind_terminal = {"process", "term_", "id", "name"};
static const struct kind kind_running_terminal = {"process", "term_", "process_id", "name"};
static const struct kind kind_running_process = {"process", "proc_", "process_id", "name"};

const char *resolve_short_id(const char *id)
{
    size_t length = strlen(id);
    return length > SHORT_ID_LENGTH ? id + length - SHORT_ID_LENGTH : id;
}

static bool is_full_id(const struct kind *kind, const char *word)
{
    const char *uuid = text_after(word, kind->prefix);
    return uuid && uuid_is_valid(uuid);
}

static bool begins_id(const struct kind *kind, const char *word, const char *id)
{
    const char *digits = text_after(word, kind->prefix) ?: word;
    return strlen(digits) >= PREFIX_MIN_LENGTH && (text_after(id + strlen(kind->prefix), digits) ||
                                                   text_after(resolve_short_id(id), digits));
}

static int pick(const struct kind *kind, const json_t *items, const char *word, bool by_name,
                char id[ID_SIZE], struct error *err)
{
    const char *found = NULL;
    size_t count = 0;
    AUTO_BUF struct buf shown = {0};
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *candidate = reply_text(item, kind->id_key);
        if (!is_full_id(kind, candidate))
            continue;
        if (by_name ? !*word || !text_equal(reply_text(item, kind->name_key), word)
                    : !begins_id(kind, word, candidate))
            continue;
        found = candidate;
        if (count++ < CANDIDATES_SHOWN)
            buf_printf(&shown, "%s%s", count > 1 ? ", " : "", resolve_short_id(candidate));
    }
    if (!found)
        return error_set(err, ERR_NOT_FOUND, "no such %s: %s", kind->noun, word);
    if (count > 1)
        return error_set(err, ERR_CONFLICT, "'%s' is ambiguous; it fits %s%s", word,
                         buf_text(&shown), count > CANDIDATES_SHOWN ? " and more" : "");
    text_copy(id, ID_SIZE, found);
    return 0;
}

int resolve_among(const struct kind *kind, const json_t *items, const char *word, char id[ID_SIZE],
                  struct error *err)
{
    /* Names are free text: one that looks like an id must not capture it. */
    int result = is_full_id(kind, word) ? ERR_NOT_FOUND : pick(kind, items, word, true, id, err);
    return result == ERR_NOT_FOUND ? pick(kind, items, word, false, id, err) : result;
}

static int resolve(struct client *client, const struct kind *kind, const char *path,
                   const char *word, char id[ID_SIZE], struct error *err)
{
    if (is_full_id(kind, word)) {
        text_copy(id, ID_SIZE, word);
        return 0;
    }
    AUTO_JSON json_t *items = NULL;
    if (client_list(client, path, &items, err) < 0)
        return error_failure(err->code);
    return resolve_among(kind, items, word, id, err);
}

int resolve_sandbox(struct client *client, const char *word, char id[ID_SIZE], struct error *err)
{
    /* A name is looked for first, which spares a list of what may be thousands. */
    AUTO_BUF struct buf named = {0};
    buf_puts(&named, "/v1/sandboxes?name=");
    client_escape(&named, word);
    int result = *word ? resolve(client, &kind_sandbox, named.data, word, id, err) : ERR_NOT_FOUND;
    if (result != ERR_NOT_FOUND && result != ERR_INVALID)
        return result;
    return resolve(client, &kind_sandbox, "/v1/sandboxes", word, id, err);
}

int resolve_snapshot(struct client *client, const char *word, char id[ID_SIZE], struct error *err)
{
    return resolve(client, &kind_snapshot, "/v1/snapshots", word, id, err);
}

int resolve_process(struct client *client, const char *sandbox_id, const char *word,
                    char id[ID_SIZE], struct error *err)
{
    /* A process has its session's id, and only the list of sessions holds finished ones. One that
     * came with a fork or a snapshot has no session in this sandbox. */
    static const struct {
        const struct kind *kind;
        const char *list;
    } others[] = {
        {&kind_terminal, "sessions?kind=terminal"},
        {&kind_running_process, "processes"},
        {&kind_running_terminal, "processes"},
    };
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/sessions?kind=process", sandbox_id);
    int result = resolve(client, &kind_process, path, word, id, err);
    for (size_t i = 0; result == ERR_NOT_FOUND && i < ARRAY_LEN(others); i++) {
        AUTO_FREE char *other = xasprintf("/v1/sandboxes/%s/%s", sandbox_id, others[i].list);
        struct error ignored;
        if (resolve(client, others[i].kind, other, word, id, &ignored) == 0)
            return 0;
    }
    return result;
}
