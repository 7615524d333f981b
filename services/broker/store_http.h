/* Reading one secret from AWS Secrets Manager or Vault, by the broker's settings. */
#pragma once

#include "base/buf.h"

#define STORE_TIMEOUT_MS 4000L

/* Checks the settings, and starts libcurl. Call it before there are threads. */
int store_http_prepare(struct error *err);
void store_http_finish(void);

bool store_is_configured(const char *provider);

/* The locator has passed locator_check(). Fails as store_reply_read() does. Blocks; any thread may
 * call it. */
int store_http_get(const char *provider, const char *locator, const char *field, struct buf *ret,
                   struct error *err);
