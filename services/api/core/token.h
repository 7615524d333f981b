/* Bearer tokens for one resource each. A token is the resource's id and a MAC of it under the
 * platform's token key, so none is stored, and checking one takes no query. Nothing here yields. */
#pragma once

#include "core/core.h"

#define TOKEN_SIZE 73 /* hex digits: 32 of the id, 40 of the MAC */

/* Purposes. A token serves only the one that it was made for. */
#define TOKEN_ACCESS "sandbox access"
#define TOKEN_TRAFFIC "sandbox traffic"

void token_make(const char *purpose, const char *uuid, char out[TOKEN_SIZE]);
/* Whether it is a token for this purpose, and then for which id. Accepts NULL. */
bool token_read(const char *purpose, const char *token, char uuid[UUID_SIZE]);
bool token_is_for(const char *purpose, const char *token, const char *uuid);

/* For core_start(). Yields. */
int token_load_key(struct error *err);
