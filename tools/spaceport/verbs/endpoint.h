/* Which server a verb talks to, and with which token. */
#pragma once

#include "client/client.h"

/* The client for --dir if `dir` is given, else for the settings, where the local stack stands in
 * for what is unset. The local stack's key goes to no URL but its own. */
int endpoint_connect(const char *dir, struct client **ret, struct error *err);

/* The data plane of a remote API: the setting, or else port 8090 beside 8080, or else "". The
 * caller frees it. */
char *endpoint_data_plane_url(const char *api_url);
