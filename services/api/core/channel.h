/* A connection to a sandbox's agent, through its node: one call of protos/guest.proto, then frames
 * or plain bytes in both directions, as that call has it.
 *
 * All that arrives is the guest's word. Everything yields. One coroutine may read while another
 * writes. Once the VM is paused, suspended or gone, calls fail with ERR_UNAVAILABLE.
 * A channel does not keep its sandbox from counting as idle: see idle_hold_take(). */
#pragma once

#include "core/core.h"
#include "guest.pb-c.h"

#include <sys/types.h>

struct channel;

/* Sends the request, of which only `call` need be set. It counts as access, and waits and fails as
 * guest_call() does. */
int channel_open(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                 struct channel **ret, struct error *err);
/* The same for a stream that carries on: it is no access, wakes nothing and waits for nothing. */
int channel_reopen(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                   struct channel **ret, struct error *err);
/* Accepts NULL. No other call may be under way. If both sides have ended, it first waits until the
 * agent has all that was written. Otherwise the agent's connection is reset, and that may be lost.
 */
void channel_close(struct channel *channel);

static inline void channel_close_pointer(struct channel **channel)
{
    channel_close(take(channel));
}

#define AUTO_CHANNEL AUTO(channel_close_pointer)

/* Receives a frame, which the caller owns. A Reply that is an Error is returned as that failure;
 * the end of the stream is ERR_CLOSED. After ERR_TIMEOUT it can be called again. An agent that does
 * not know the call gives ERR_PRECONDITION with REASON_AGENT_OUTDATED. `ret` may be NULL. */
int channel_receive(struct channel *channel, Guest__Reply **ret, int64_t deadline,
                    struct error *err);
/* Sends any message as a frame. Like channel_write(), it returns before the bytes have arrived, and
 * may have sent a part when it fails. After a failure, the agent's reason may be there to receive.
 */
int channel_send(struct channel *channel, const void *message, int64_t deadline, struct error *err);

/* Plain bytes. Returns how many were read, or 0 once the agent has ended its side. */
ssize_t channel_read(struct channel *channel, void *data, size_t size, int64_t deadline,
                     struct error *err);
/* Returns how many channel_read() can give without waiting, so that no buffer need wait with it. */
ssize_t channel_wait(struct channel *channel, int64_t deadline, struct error *err);
int channel_write(struct channel *channel, const void *data, size_t length, int64_t deadline,
                  struct error *err);
/* The agent reads an end of file; its own side stays open. */
int channel_end(struct channel *channel, struct error *err);

/* Opens, receives one reply and closes. */
int channel_call(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                 Guest__Reply **ret, int64_t deadline, struct error *err);
