/* Randomness and identifiers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define UUID_SIZE 37   /* with its NUL */
#define DIGEST_SIZE 65 /* SHA-256 in hex, with its NUL */

/* From the kernel's generator; fit for secrets. */
void random_bytes(void *out, size_t length);

/* A hyphenated UUIDv7. Those from one thread rise strictly. */
void uuid_generate(char out[UUID_SIZE]);
/* Any hyphenated UUID in lower case. */
bool uuid_is_valid(const char *text);
/* 64 lowercase hex digits. */
bool digest_is_valid(const char *text);
