/* Reads a session's output from its sandbox's agent, one record at a time, so that the client sets
 * the pace. The first reader starts the process.
 *
 * If the node goes away, or the sandbox sleeps and wakes, the reader attaches again after the last
 * record that it gave. It keeps its own copy of the route, so while the sandbox runs an open reader
 * needs neither PostgreSQL nor Redis. It also keeps the sandbox from counting as idle. */
#pragma once

#include "core/input.h"
#include "core/session.h"

/* A guest that counts beyond this is lying: it is 34 billion records. */
#define READER_SEQ_MAX ((UINT64_C(1) << 35) - 1)

struct reader;

/* Checks the attach token: ERR_UNAUTHORIZED, or ERR_FORBIDDEN for another session's. Also fails
 * with ERR_NOT_FOUND, for another kind too, and with ERR_LIMIT when too many streams are open. */
int reader_open(enum session_kind kind, const char *session_id, const char *token,
                struct reader **ret, struct error *err);
/* The same without a query, for a session of which session_can_start() holds. */
int reader_open_new(const PGresult *accepted, struct reader **ret, struct error *err);
/* Sets *reader to NULL, and accepts that. */
void reader_close(struct reader **reader);

#define AUTO_READER AUTO(reader_close)

/* Starts the process if need be, and returns once it runs or has run. Output will continue after
 * after_seq; 0 is the start. Fails with the agent's error if the process cannot start or has been
 * forgotten, with ERR_CONFLICT if the sandbox is not running and its rules do not wake it, and with
 * ERR_UNAVAILABLE if it is still on its way, or cannot be reached, after SPACE_API_ATTACH_WAIT_S.
 *
 * With `input`, which must outlive the reader, it delivers that too. Without, a process that it
 * starts has its stdin at the end, and it starts none that needs a terminal: ERR_INVALID. */
int reader_attach(struct reader *reader, uint64_t after_seq, struct input *input,
                  struct error *err);

struct reader_route {
    char sandbox_id[UUID_SIZE];
    char node_id[UUID_SIZE];
    int64_t generation;
    int64_t history; /* a position in the output means nothing once this has changed */
};

/* These do not yield. */
const char *reader_process_id(const struct reader *reader);
const struct reader_route *reader_route(const struct reader *reader);
uint32_t reader_pid(const struct reader *reader);
bool reader_has_terminal(const struct reader *reader);
bool reader_is_revoked(const struct reader *reader);

/* Tells of a revocation even while nobody calls reader_next(). NULL undoes it. */
void reader_wake_on_revoke(struct reader *reader, struct waitq *queue);
/* Cancels a coroutine that still waits for the client a moment after one. NULL undoes it. */
void reader_cancel_on_revoke(struct reader *reader, struct coro *sender);

/* Input is an access, which wakes a sleeping sandbox if its rules say so. Any coroutine may call
 * this. It yields only then. */
void reader_note_access(struct reader *reader);

struct reader_event {
    enum {
        READER_OUTPUT,
        READER_RECEIPT, /* the input has made progress */
        READER_GAP,     /* the position is not in the agent's buffer */
        READER_REWOUND, /* after a rollback; output starts again from the first record */
        READER_RECONNECTING,
        READER_RECONNECTED,
        READER_EXITED,  /* final */
        READER_REVOKED, /* final */
    } kind;
    const Guest__Output *output; /* READER_OUTPUT; its seq is above all since the last gap */
    uint64_t next_seq;           /* READER_GAP */
    const Guest__Exit *exit;     /* READER_EXITED */
    int64_t history;             /* READER_REWOUND */
    bool is_planned;             /* READER_RECONNECTING: an action is the cause, not a fault */
    bool skipped;                /* whether this reader has missed any output */
};

/* Waits for the next event, which is valid until the next call. An error is final. */
int reader_next(struct reader *reader, struct reader_event *ret, struct error *err);
