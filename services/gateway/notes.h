/* Which VM holds which slot: a file "<number>.owner" with the line "<version> <vm id>".
 *
 * Notes must outlive the gateway but not the kernel, which takes the slots with it. So they are
 * never synced, and are quick enough to write on the loop's thread. */
#pragma once

#include "base/error.h"
#include "base/id.h"

int notes_write(int dir_fd, uint32_t number, const char *vm_id, struct error *err);
/* A missing one is fine. */
int notes_remove(int dir_fd, uint32_t number, struct error *err);

/* Fails with ERR_NOT_FOUND, or as notes_parse() does. */
int notes_read(int dir_fd, uint32_t number, char vm_id[UUID_SIZE], struct error *err);
/* Fails with ERR_UNSUPPORTED for a later version, and with ERR_INVALID for a damaged note. */
int notes_parse(const char *data, size_t length, char vm_id[UUID_SIZE], struct error *err);

/* Removes every file "<number>.*", whole or half-written, whose number is not marked in `keep`,
 * which has SLOT_COUNT_MAX entries. Other files stay. */
int notes_sweep(int dir_fd, const bool *keep, struct error *err);
