/* What a listener needs to serve TLS: versions 1.2 and 1.3, with HTTP/1.1 inside. */
#pragma once

#include "base/error.h"

struct http_tls;

/* Reads PEM files: a certificate with its chain after it, and its key, which has no passphrase. It
 * blocks. Any number of servers may share *ret, which must outlive them. */
int http_tls_load(const char *certificate_path, const char *key_path, struct http_tls **ret,
                  struct error *err);
/* Reads the files again if either has changed, for the connections to come. Returns 1 if it did.
 * After a failure the last good certificate stays. It blocks. */
int http_tls_refresh(struct http_tls *tls, struct error *err);
int64_t http_tls_expiry_unix_ms(const struct http_tls *tls);
/* Accepts NULL. */
void http_tls_free(struct http_tls *tls);
