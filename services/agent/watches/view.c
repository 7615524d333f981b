#include "watches/view.h"

#include "files/describe.h"
#include "watches/common.h"

#include "base/mem.h"
#include "loop/loop.h"

#include <fcntl.h>
#include <string.h>

/* So many fit a frame, however long their paths and their entries are. */
#define PART_EVENTS_MAX 512
#define PART_PATHS_MAX_BYTES KIB(512)
#define PART_ENTRIES_MAX 32

struct part {
    const struct tree_change *changes;
    size_t count;
    Guest__WatchEvent *events;
    struct described *described; /* or NULL */
};

void view_free(struct view *view)
{
    free(take(&view->root));
}

static void part_free(struct part *part)
{
    for (size_t i = 0; part->described && i < part->count; i++)
        described_free(&part->described[i]);
    free(part->described);
    free(part->events);
}

static size_t count_part(const struct view *view, const struct tree_change *changes, size_t left)
{
    size_t count_max = MIN(left, view->has_entries ? PART_ENTRIES_MAX : PART_EVENTS_MAX);
    size_t count = 0;
    for (size_t bytes = 0; count < count_max && bytes < PART_PATHS_MAX_BYTES; count++)
        bytes += strlen(changes[count].path);
    return count;
}

static Guest__WatchEvent show(const struct view *view, const struct tree_change *change)
{
    const char *path = view->is_relative ? tree_below_root(view->root, change->path) : change->path;
    path = *path ? path : ".";
    Guest__WatchEvent event = GUEST__WATCH_EVENT__INIT;
    event.path = (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
    event.kind = view->is_relative && change->has_arrived ? GUEST__CHANGE_KIND__CHANGE_KIND_CREATED
                                                          : change->kind;
    return event;
}

static int add_entries(void *arg)
{
    struct part *part = arg;
    AUTO(roster_free) struct roster roster;
    roster_read(&roster);
    for (size_t i = 0; i < part->count; i++) {
        const char *path = part->changes[i].path;
        Guest__ChangeKind kind = part->events[i].kind;
        struct stat info;
        /* A file that has the name by now is another. */
        if (kind != GUEST__CHANGE_KIND__CHANGE_KIND_REMOVED &&
            kind != GUEST__CHANGE_KIND__CHANGE_KIND_RENAMED && lstat(path, &info) == 0)
            part->events[i].entry =
                describe(&part->described[i], AT_FDCWD, path, &info, path, &roster);
    }
    return 0;
}

static int send_part(int fd, const struct view *view, const struct tree_change *changes,
                     Guest__WatchEvents message, struct error *err)
{
    AUTO(part_free) struct part part = {.changes = changes, .count = message.n_events};
    part.events = xcalloc(part.count + 1, sizeof(*part.events));
    AUTO_FREE Guest__WatchEvent **pointers = xcalloc(part.count + 1, sizeof(Guest__WatchEvent *));
    for (size_t i = 0; i < part.count; i++) {
        part.events[i] = show(view, &changes[i]);
        pointers[i] = &part.events[i];
    }
    if (view->has_entries && part.count > 0) {
        part.described = xcalloc(part.count, sizeof(*part.described));
        loop_offload(add_entries, &part);
    }
    message.events = pointers;
    Guest__WatchReply reply = GUEST__WATCH_REPLY__INIT;
    reply.kind_case = GUEST__WATCH_REPLY__KIND_EVENTS;
    reply.events = &message;
    return watches_send(fd, &reply, NO_DEADLINE, err);
}

int view_send(int fd, const struct view *view, const struct tree_batch *batch, bool is_all,
              struct error *err)
{
    const struct tree_change *changes = batch->changes;
    for (size_t left = batch->count;;) {
        Guest__WatchEvents message = GUEST__WATCH_EVENTS__INIT;
        message.n_events = count_part(view, changes, left);
        left -= message.n_events;
        message.lost = batch->lost && left == 0;
        message.gone = batch->gone && left == 0;
        message.more = is_all && left > 0;
        int result = send_part(fd, view, changes, message, err);
        if (result < 0 || left == 0)
            return result;
        changes += message.n_events;
    }
}
