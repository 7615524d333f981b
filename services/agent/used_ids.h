/* The ids of the latest processes, which outlive their records so that a late retry of a start does
 * not run the command again. Zeroed is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define USED_IDS_MAX 4096

struct used_ids {
    size_t added;
    uint32_t hashes[USED_IDS_MAX];
    char *ids[USED_IDS_MAX];
};

/* Forgets the oldest id if it is full. */
void used_ids_add(struct used_ids *set, const char *id);
bool used_ids_has(const struct used_ids *set, const char *id);
void used_ids_free(struct used_ids *set);
