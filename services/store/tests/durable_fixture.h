/* On top of fixture.h: a directory of objects whose calls can be watched and spoiled, and a VM to
 * take snapshots of. */
#pragma once

#include "durable/vault.h"
#include "tests/fixture.h"

#define A "pool/store/vms/" VM_A

/* One node's view of the directory "objects". */
struct node {
    struct vault vault;
    struct task task;
    /* Runs before each call. What it returns, unless that is 0, fails the call. */
    int (*hook)(struct node *node, const char *verb, const char *key, size_t size_bytes);
    int calls;
};

extern struct node node, other_node;

int durable_setup(void **state);
int durable_teardown(void **state);
#define DURABLE_TEST(test) cmocka_unit_test_setup_teardown(test, durable_setup, durable_teardown)

/* Seeded by the set-up. */
uint32_t random_below(uint32_t limit);
/* Fills pages of a file with bytes that do not compress. */
void scribble(const char *path, uint32_t page, uint32_t pages);

enum capture_kind {
    FULL,
    BASE,
    DISK_ONLY
};

/* Of VM_A. */
void capture(const char *id, enum capture_kind kind);
/* Makes VM_A anew. */
void restore(const char *id);
/* Over the sizes and contents of a local snapshot's files. */
void fingerprint(const char *id, char out[DIGEST_SIZE]);

/* Asserts success, and returns the bytes that were written to the object store. */
uint64_t upload(const char *id);
int fetch(const char *id);
void purge(const char *id);
/* Asserts success, and returns the number of chunks deleted. */
uint64_t collect(void);
size_t count_objects(const char *prefix);

/* Deletes the node's copy, fetches it, and compares. */
void assert_comes_back(const char *id);
