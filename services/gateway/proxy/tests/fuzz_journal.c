/* A file that is cut anywhere gives the first of its records, and is not taken for damaged. */
#include "proxy/journal_file.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(journal_file_free) struct journal_file bare = {0}, whole = {0}, part = {0};
    journal_file_parse(data, size, &bare);

    AUTO_BUF struct buf text = {0};
    buf_puts(&text, JOURNAL_MAGIC);
    buf_append(&text, data, size);
    bool is_sound = journal_file_parse((uint8_t *)text.data, text.length, &whole);
    size_t cut = size ? data[size - 1] * text.length / 255 : 0;
    bool part_is_sound = journal_file_parse((uint8_t *)text.data, cut, &part);
    assert(part.count <= whole.count && (part_is_sound || !is_sound));
    return 0;
}
