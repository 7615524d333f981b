/* The input is a client's archive, and also an entry from a guest. */
#include "base/message.h"
#include "core/transfer.h"
#include "tests/tar_source.h"

#include <assert.h>
#include <string.h>

#define READS_MAX 64 /* a sparse file may claim any size */

static void read_archive(const uint8_t *data, size_t size)
{
    struct memory_source source = {(const char *)data, size, 700};
    AUTO(tar_reader_free) struct tar_reader *reader = tar_reader_new(read_memory, &source);
    const Guest__FileEntry *entry;
    struct error err;
    int r, reads = 0;
    while ((r = tar_next(reader, &entry, &err)) > 0) {
        assert(*entry->path && strlen(entry->path) <= FILE_PATH_MAX);
        const char *bytes;
        ssize_t got;
        while ((got = tar_read(reader, &bytes, &err)) > 0)
            if (++reads == READS_MAX)
                return;
        if (got < 0)
            return;
    }
    assert(r == 0 || r == ERR_INVALID);
}

static void write_entry(const uint8_t *data, size_t size)
{
    AUTO_MESSAGE Guest__FileEntry *entry = guest__file_entry__unpack(NULL, size, data);
    if (!entry || !transfer_entry_is_sound(entry))
        return;
    AUTO_BUF struct buf out = {0};
    AUTO(tar_writer_free) struct tar_writer *writer = tar_writer_new(&out);
    struct error err;
    tar_add(writer, entry, &err);
    assert(out.length % 512 == 0 && out.length < KIB(32));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_archive(data, size);
    write_entry(data, size);
    return 0;
}
