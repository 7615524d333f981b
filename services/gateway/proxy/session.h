/* A flow as the proxy serves it: its two wires, and the decisions about it. */
#pragma once

#include "flow.h"
#include "proxy/authority.h"
#include "proxy/wire.h"

/* Why a connection or a request gets nowhere. */
struct refusal {
    int status;             /* for HTTP; 0 if there is no refusal */
    bool by_origin;         /* the policy allows it, but the origin cannot be had */
    unsigned retry_after_s; /* 0 if there is no telling */
    char reason[48];
    char rule[VERDICT_RULE_SIZE]; /* "" if the cause is no rule */
    char message[768];
};

struct session {
    struct flow *flow;
    struct wire guest, origin;
    /* On the flow's own destination, before the guest has claimed any name. */
    struct verdict verdict;
    /* As in events: "tcp", "tls", "http" or "https". */
    const char *protocol;
    /* The one name that requests may have, once the TLS hello or a request has settled it. */
    char name[NAME_SIZE];
    /* If set, it has been reported, and is the answer to any request. */
    struct refusal doom;
    /* Whether any event has been recorded. */
    bool reported;
    /* The guest must not take the end for an orderly one. */
    bool aborted;
    /* Memory outside the wires that counts against the sandbox's budget. */
    size_t held_bytes;

    /* Private. */
    struct bell bell;
    size_t reserved_bytes;
    uint64_t counted_sent, counted_received;
    unsigned turns;
};

void session_open(struct session *session, struct flow *flow);
/* Delivers what is queued, unless the session was aborted. Yields. */
void session_close(struct session *session);

/* Flushes both wires, and returns when there may be more to do. Fails with ERR_TIMEOUT at the
 * deadline. Any other failure has aborted the session: it was canceled, or is over budget. */
int session_wait(struct session *session, int64_t deadline);
/* For a TLS handshake or a request's head that begins now. */
int64_t session_handshake_deadline(void);

/* Each fills *refusal, and evaluates to ERR_FORBIDDEN. */
int refuse(struct refusal *refusal, int status, const char *reason, const char *format, ...)
    PRINTF_LIKE(4);
/* `name` is NULL for the flow's own destination, here and below. */
int refuse_by_rule(struct refusal *refusal, const struct session *session, const char *name,
                   const struct verdict *verdict);
/* For TLS or HTTP that names no host. */
int refuse_nameless(struct refusal *refusal, const struct session *session);
/* Appends the body of the answer to a request. */
void refusal_explain(const struct refusal *refusal, struct buf *out);

/* Connects the origin's wire to what flow_check() has allowed. Yields. */
int session_dial(struct session *session, const char *name, struct refusal *refusal);

struct request_line {
    const char *method, *path;
};

/* Record an event. `line` is NULL if there is no request. */
void session_report_allowed(struct session *session, const char *name,
                            const struct request_line *line, const struct verdict *verdict);
void session_report_refused(struct session *session, const char *name,
                            const struct request_line *line, const struct refusal *refusal);
