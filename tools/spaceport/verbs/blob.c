#include "verbs/blob.h"

#include "base/text.h"
#include "client/bulk.h"
#include "crypto/sha256.h"
#include "verbs/copy_meter.h"
#include "json/json.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define BLOBS "/v1/blobs"
#define PIECE_BYTES MIB(4)

int blob_scratch(struct error *err)
{
    const char *directory = *(getenv("TMPDIR") ?: "") ? getenv("TMPDIR") : "/var/tmp";
    AUTO_FREE char *path = xasprintf("%s/spaceport.XXXXXX", directory);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "make a file in %s", directory);
    unlink(path);
    return fd;
}

struct reading {
    struct client *client;
    struct sha256 *hash;          /* on the first pass */
    struct client_upload *upload; /* on the second */
    struct meter meter;
    uint64_t size_bytes;
};

static int read_through(int fd, struct reading *reading, struct error *err)
{
    AUTO_FREE char *piece = xmalloc(PIECE_BYTES);
    for (reading->size_bytes = 0;;) {
        ssize_t got = TEMP_FAILURE_RETRY(pread(fd, piece, PIECE_BYTES, (off_t)reading->size_bytes));
        if (got <= 0)
            return got < 0 ? error_errno(err, errno, "read the file") : 0;
        reading->size_bytes += (uint64_t)got;
        if (!reading->upload)
            sha256_update(reading->hash, piece, (size_t)got);
        int r = reading->upload ? client_upload_write(reading->upload, piece, (size_t)got, err)
                                : client_pause(reading->client, 1, err);
        if (r < 0)
            return r;
        meter_add(&reading->meter, (uint64_t)got);
    }
}

int blob_upload(struct client *client, int fd, bool shows_progress, char ret_sha256[DIGEST_SIZE],
                struct error *err)
{
    struct reading reading = {.client = client, .hash = sha256_new()};
    int r = read_through(fd, &reading, err);
    sha256_finish(reading.hash, ret_sha256);
    sha256_free(take(&reading.hash));
    AUTO_FREE char *renew = xasprintf(BLOBS "/%s:renew", ret_sha256);
    r = r ?: client_call(client, "POST", renew, NULL, NULL, err);
    if (r != ERR_NOT_FOUND)
        return r;

    AUTO_JSON json_t *blob = NULL;
    reading.meter = meter_start(shows_progress);
    reading.meter.total_bytes = reading.size_bytes;
    r = client_upload_open(client, "POST", BLOBS, "application/octet-stream", &reading.upload, err)
            ?: read_through(fd, &reading, err) ?: client_upload_finish(reading.upload, &blob, err);
    client_upload_close(reading.upload);
    meter_finish(&reading.meter, r == 0);
    if (r == 0 && !text_equal(json_get_text(blob, "sha256") ?: "", ret_sha256))
        return error_set(err, ERR_CONFLICT, "the file changed while it was being uploaded");
    return r;
}
