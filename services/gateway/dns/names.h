/* One sandbox's synthetic addresses. Each stands for a name that its guest has looked up, so that
 * a connection tells its destination's name whatever protocol it speaks. An address grants nothing.
 *
 * The table is kept in a file, to outlive the gateway. Nothing here yields. Addresses are in the
 * host's byte order. */
#pragma once

#include "policy/host.h"

/* 198.19.0.0/16, of the range that is set aside for benchmarks. Snapshots remember it. */
#define NAMES_NETWORK 0xc6130000U
#define NAMES_REVERSE_ZONE ".19.198.in-addr.arpa"
/* Beyond this, the name that has gone unused for longest is forgotten. */
#define NAMES_MAX 2048

struct names;

/* Takes the descriptor of a file that is empty, or that a table has written. Damaged entries are
 * left out. Fails with ERR_UNSUPPORTED for the file of a later release. */
int names_open(int fd, struct names **ret, struct error *err);
/* Accepts NULL. */
void names_close(struct names *names);

/* Gives the address of a canonical name, which is in the file by then. */
int names_assign(struct names *names, const char *name, uint32_t *ret, struct error *err);
/* Adds an entry from a snapshot. Fails with ERR_INVALID if it is malformed, or clashes. */
int names_restore(struct names *names, const char *name, uint32_t address, struct error *err);
/* The name that the address stands for, or NULL. Valid until the table changes. */
const char *names_find(struct names *names, uint32_t address);

size_t names_count(const struct names *names);
const char *names_at(const struct names *names, size_t index, uint32_t *address);
