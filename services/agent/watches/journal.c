#include "watches/journal.h"

#include <search.h>
#include <string.h>

#define KIND_COUNT (GUEST__CHANGE_KIND__CHANGE_KIND_CHMOD + 1)

struct journal_entry {
    char *path;
    uint32_t root;
    int64_t stamp, stamp_by_kind[KIND_COUNT];
    TAILQ_ENTRY(journal_entry) link;
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct journal_entry *)a)->path, ((const struct journal_entry *)b)->path);
}

void journal_init(struct journal *journal)
{
    *journal = (struct journal){0};
    TAILQ_INIT(&journal->by_age);
}

static void forget_oldest(struct journal *journal)
{
    struct journal_entry *entry = TAILQ_FIRST(&journal->by_age);
    TAILQ_REMOVE(&journal->by_age, entry, link);
    tdelete(entry, &journal->by_path, compare_paths);
    journal->count--;
    journal->path_bytes -= strlen(entry->path);
    journal->forgotten_stamp = entry->stamp;
    free(entry->path);
    free(entry);
}

static void free_entry(void *arg)
{
    struct journal_entry *entry = arg;
    free(entry->path);
    free(entry);
}

void journal_clear(struct journal *journal)
{
    tdestroy(journal->by_path, free_entry);
    journal_init(journal);
}

void journal_note(struct journal *journal, const char *path, uint32_t root, Guest__ChangeKind kind,
                  int64_t stamp)
{
    struct journal_entry *const *found =
        tfind(&(struct journal_entry){.path = (char *)path}, &journal->by_path, compare_paths);
    struct journal_entry *entry = found ? *found : xcalloc(1, sizeof(*entry));
    if (found) {
        TAILQ_REMOVE(&journal->by_age, entry, link);
    } else {
        entry->path = xstrdup(path);
        entry->root = root;
        if (!tsearch(entry, &journal->by_path, compare_paths))
            abort();
        journal->count++;
        journal->path_bytes += strlen(path);
    }
    entry->stamp = entry->stamp_by_kind[kind] = stamp;
    TAILQ_INSERT_TAIL(&journal->by_age, entry, link);
    while (journal->count > JOURNAL_COUNT_MAX || journal->path_bytes > JOURNAL_MAX_BYTES)
        forget_oldest(journal);
}

Guest__ChangedFile *journal_list(const struct journal *journal, int64_t after_stamp,
                                 size_t *ret_count)
{
    Guest__ChangedFile *files = xcalloc(journal->count + 1, sizeof(*files));
    size_t count = 0;
    const struct journal_entry *entry;
    TAILQ_FOREACH(entry, &journal->by_age, link) {
        if (entry->stamp <= after_stamp)
            continue;
        Guest__ChangedFile *file = &files[count++];
        guest__changed_file__init(file);
        file->path = (ProtobufCBinaryData){strlen(entry->path), (uint8_t *)entry->path};
        file->root = entry->root;
        file->stamp = entry->stamp;
        for (unsigned kind = 0; kind < KIND_COUNT; kind++)
            if (entry->stamp_by_kind[kind] > MAX(after_stamp, 0))
                file->kinds |= 1U << kind;
    }
    *ret_count = count;
    return files;
}
