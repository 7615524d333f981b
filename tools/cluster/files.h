/* Directories of keys and certificates, which belong to the services that read them. */
#pragma once

#include "rpc/keyset.h"

/* Opens PARENT/NAME, or PARENT itself if `name` is NULL. One that is missing is made private, and
 * root gives it to the account spaceport-SERVICE if there is one. Returns the descriptor. */
int files_open_dir(const char *parent, const char *name, const char *service, struct error *err);

/* Replaces a file durably, as the directory's owner. A name that ends in .key is private. */
int files_write(int dir_fd, const char *name, const char *text, struct error *err);

/* Writes PARENT/ROLE/{ca.crt,tls.key,tls.crt}. */
int files_write_keyset(const char *parent, enum peer_role role, const char *chain_pem,
                       const EVP_PKEY *key, const char *roots_pem, struct error *err);

/* Whether PARENT/ROLE has a keyset that is valid now and names the peer. Free *found in any case.
 */
bool files_have_keyset(const char *parent, const struct peer *peer, struct keyset *found);
