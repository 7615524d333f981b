/* TLS to a server in a guest, over its channel. The certificate is not checked: the channel leads
 * nowhere else. One coroutine may read while another writes. */
#pragma once

#include "core/channel.h"

struct tunnel_tls;

/* Shakes hands. The channel must outlive *ret. Fails with ERR_PROTOCOL if the server has no TLS. */
int tunnel_tls_start(struct channel *channel, const char *server_name, int64_t deadline,
                     struct tunnel_tls **ret, struct error *err);
/* Accepts NULL. */
void tunnel_tls_free(struct tunnel_tls *tls);

/* As tunnel_read() and tunnel_write(). */
ssize_t tunnel_tls_read(struct tunnel_tls *tls, struct buf *out, struct error *err);
int tunnel_tls_write(struct tunnel_tls *tls, const void *data, size_t length, struct error *err);
