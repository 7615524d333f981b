/* What a visitor to a preview link gets. Requests for a link's host come here from the data plane,
 * and see none of the API's routes. */
#pragma once

#include "native/native.h"
#include "native/preview_link.h"

/* Reads the settings. Call it before anything else here. */
int preview_site_configure(struct error *err);
const struct preview_base *preview_site_base(void);

/* Whether the request's Host is that of a link. */
bool preview_site_owns(const struct http_exchange *exchange);
/* `arg` is a struct listener. */
void preview_site_handle(struct http_exchange *exchange, void *arg);
