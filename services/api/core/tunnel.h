/* A TCP connection to a port in a sandbox, on behalf of a session, a preview link or a port host.
 *
 * While it is open it counts as a stream, and no idle rule acts on the sandbox. When its session or
 * link is revoked or expires, or the port is closed, the coroutine that opened it is canceled.
 * One coroutine may read while another writes. Nothing has a deadline. */
#pragma once

#include "core/grant.h"

#include <sys/types.h>

#define REASON_PORT_UNREACHABLE "port_unreachable"

struct tunnel;

/* What the caller has checked. */
struct tunnel_grant {
    const char *org_id, *sandbox_id;
    const char *id; /* of the session or the link; NULL for a port host, which never expires */
    int port;
    bool is_counted;     /* as a stream, by the caller */
    bool skips_loopback; /* a server that listens only there is unreachable */
    bool has_tls;        /* the server speaks it, and the tunnel carries what is inside */
};

/* Counts as access, and waits and fails as guest_call() does. Fails with ERR_PROTOCOL and
 * REASON_PORT_UNREACHABLE if no server answers. */
int tunnel_open(const struct tunnel_grant *grant, struct tunnel **ret, struct error *err);
/* The same for a session's target. Also fails with ERR_FORBIDDEN if the port is closed. */
int tunnel_open_session(const struct grant *grant, bool is_counted, struct tunnel **ret,
                        struct error *err);
/* Sets *tunnel to NULL, and accepts that. No other call may be under way. */
void tunnel_close(struct tunnel **tunnel);

#define AUTO_TUNNEL AUTO(tunnel_close)

/* Appends the next bytes to *out, and returns their count; 0 once the server has ended its side. */
ssize_t tunnel_read(struct tunnel *tunnel, struct buf *out, struct error *err);
int tunnel_write(struct tunnel *tunnel, const void *data, size_t length, struct error *err);
/* The server reads an end of file, and may go on sending. */
int tunnel_end(struct tunnel *tunnel, struct error *err);

/* Why its coroutine was canceled: "revoked" or "token_expired". NULL while the grant holds. */
const char *tunnel_withdrawal(const struct tunnel *tunnel);
