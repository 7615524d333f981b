/* User ids. A stack has a block of 65536, which need no accounts: one for each unit, and a range
 * for the VMMs. Every id is a group id too. */
#pragma once

#include "layout.h"

#include <sys/types.h>

/* The group of the broker's socket for the gateway. Neither unit's own would do, since those that
 * call the unit are in it. */
#define OWNERS_BROKER_GATEWAY_OFFSET 1024
#define OWNERS_VM_OFFSET 16384

bool owners_is_block(int64_t base);

/* Whether another stack that is up has this block. */
bool owners_block_is_taken(const struct stack *stack, uint32_t base);
/* The first free block, from one that the stack's id suggests. */
uint32_t owners_pick_block(const struct stack *stack);

/* Moves the files of a tree from whichever block they are in to this one. */
int owners_shift_tree(const char *path, uint32_t base, struct error *err);
/* Gives a whole tree to one user and group. */
int owners_give_tree(const char *path, uint32_t owner, struct error *err);

/* Who ran sudo, or 0. */
uid_t owners_sudo_user(void);
