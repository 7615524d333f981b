/* The input is what the host sends of an upload. No entry reaches a filesystem. */
#include "files/path.h"
#include "files/receive.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int place(struct job *job, Guest__FileEntry *entry, UNUSED void *arg, struct error *err)
{
    AUTO_FREE char *name = path_name(entry->path);
    assert(*name && !strchr(name, '/'));
    assert(!path_stays_below(entry->path) || strcmp(name, "..") != 0);

    entry->placement = GUEST__FILE_PLACEMENT__FILE_PLACEMENT_APPEND;
    AUTO(draft_close) struct draft draft = DRAFT_INIT;
    draft.entry = entry;
    draft.fd = memfd_create("draft", MFD_CLOEXEC);
    return receive_file(job, &draft, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(job_free) struct job job = {.wire.fd = memfd_create("input", MFD_CLOEXEC)};
    if (pwrite(job.wire.fd, data, size, 0) != (ssize_t)size)
        abort();
    struct error err;
    receive_entries(&job, place, NULL, &err);
    assert(job.tally.bytes <= size);
    return 0;
}
