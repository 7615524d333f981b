/* A service's own certificate in SPACE_TLS_DIR: reading it, again when it changes, and having the
 * broker renew it. Without that setting all of this does nothing. */
#pragma once

#include "base/error.h"

/* For service_main(): before it gives up root, and around the service's `run`. */
int certificates_prepare(const char *service, struct error *err);
int certificates_start(struct error *err);
void certificates_stop(void);

/* For `prepare`: gives a directory of credentials to the service's user, unless it is read-only. */
void certificates_take_dir(const char *path);

/* Sets the gauge of one kind of certificate. */
void certificates_note_expiry(const char *kind, int64_t unix_ms);
