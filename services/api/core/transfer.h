/* A call of protos/guest_files.proto. Its sandbox does not count as idle meanwhile.
 *
 * No deadline covers the whole: it fails, with ERR_UNAVAILABLE, only when the guest has taken or
 * given nothing for SPACE_API_TRANSFER_STALL_S. All that arrives is the guest's word. */
#pragma once

#include "core/channel.h"

#define REASON_NO_SUCH_PATH "no_such_path"
#define FILE_PATH_MAX 4095
#define TRANSFER_PIECE_BYTES KIB(128)

/* Sets the call's verb, and its arguments: file_verb(call, STAT, stat, &arguments). */
#define file_verb(call, VERB, member, arguments) \
    ((call)->verb_case = GUEST__FILE_CALL__VERB_##VERB, (call)->member = (arguments))

struct transfer;

/* Waits and fails as channel_open() does. */
int transfer_open(const char *org_id, const char *sandbox_id, const Guest__FileCall *call,
                  struct transfer **ret, struct error *err);
/* A file that was not committed is dropped. Accepts a pointer to NULL. */
void transfer_close(struct transfer **transfer);

#define AUTO_TRANSFER AUTO(transfer_close)

/* What every entry that is returned here has been checked for. Does not yield. */
bool transfer_entry_is_sound(const Guest__FileEntry *entry);

/* Returns 1 and an entry, which lives until the next one, or 0 after the last. The
 * bytes of the one before must have been read. */
int transfer_next(struct transfer *transfer, const Guest__FileEntry **ret, struct error *err);
/* The same where there must be one. Returns 0. */
int transfer_first(struct transfer *transfer, const Guest__FileEntry **ret, struct error *err);
/* Returns how many of the entry's bytes *ret points to until the next call, or 0 at their end. */
ssize_t transfer_read(struct transfer *transfer, const char **ret, struct error *err);

/* An upload: entries, a file's followed by its bytes and a commit. These gather what they are given
 * into large pieces. Once the agent has refused any of it, they fail with its error. */
int transfer_add(struct transfer *transfer, const Guest__FileEntry *entry, struct error *err);
int transfer_write(struct transfer *transfer, const void *data, size_t length, struct error *err);
int transfer_commit(struct transfer *transfer, struct error *err);
/* Sends what has been gathered. */
int transfer_flush(struct transfer *transfer, struct error *err);

/* Ends an upload, or a call that gives no entries, and waits for its result, which lives as long as
 * the transfer. `ret` may be NULL. */
int transfer_finish(struct transfer *transfer, Guest__FileDone *ret, struct error *err);
