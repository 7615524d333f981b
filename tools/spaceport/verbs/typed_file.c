#include "verbs/typed_file.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <unistd.h>

#define PIECE_BYTES KIB(64)
#define INPUT "standard input"

/* PowerShell's `>` writes it. */
static bool convert_utf16(struct buf *text)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    struct buf converted = {0};
    size_t in_left = text->length, room = 2 * text->length, out_left = room;
    char *in = text->data, *out = buf_reserve(&converted, room);
    bool is_whole = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
    iconv_close(converter);
    buf_commit(&converted, room - out_left);
    buf_free(text);
    *text = converted;
    return is_whole;
}

/* /dev/stdin does not open if it is a socket, as under Node, or another user's pipe. */
static int read_input(size_t max_bytes, struct buf *out, struct error *err)
{
    while (out->length <= max_bytes) {
        ssize_t got =
            TEMP_FAILURE_RETRY(read(STDIN_FILENO, buf_reserve(out, PIECE_BYTES), PIECE_BYTES));
        if (got < 0)
            return error_errno(err, errno, "read " INPUT);
        buf_commit(out, (size_t)got);
        if (got == 0)
            return 0;
    }
    return error_set(err, ERR_TOO_LARGE, INPUT " is larger than %zu bytes", max_bytes);
}

int typed_file_read(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    bool is_input = text_equal(path, "-");
    if ((is_input ? read_input(max_bytes, out, err)
                  : fs_read(AT_FDCWD, path, max_bytes, out, err)) < 0)
        return error_failure(err->code);
    bool is_utf16 = text_after(buf_text(out), "\xff\xfe") || text_after(buf_text(out), "\xfe\xff");
    if ((is_utf16 && !convert_utf16(out)) || strlen(buf_text(out)) != out->length)
        return error_set(err, ERR_INVALID, "%s is not text", is_input ? INPUT : path);
    return 0;
}
