/* The text of preview links: SCHEME://LABEL.DOMAIN[:PORT]/[?spaceport_token=pvt_TOKEN]. No I/O. */
#pragma once

#include "core/preview.h"

#define PREVIEW_TOKEN_PARAMETER "spaceport_token"

struct preview_base {
    const char *scheme; /* "http" or "https" */
    char domain[200];
    char port[8]; /* with its ':', or empty */
};

/* Takes SPACE_PREVIEW_URL. If that is empty, links are on localhost, at the data plane's port. */
int preview_base_parse(const char *url, const char *data_plane_address, struct preview_base *ret,
                       struct error *err);

/* The link's origin, which the caller frees. */
char *preview_link_origin(const struct preview_base *base, const char *label);
/* False unless the Host is that of a link. Any port will do: a tunnel may have changed it. */
bool preview_link_label(const struct preview_base *base, const char *host,
                        char label[PREVIEW_LABEL_LENGTH + 1]);
/* The target without our parameters, which the caller frees. *token is the last one's value, which
 * the caller frees too, or NULL. */
char *preview_link_split(const char *target, char **token);
