/* Errors. A function returns 0 (or a count) on success, or a negative code from the list below
 * after filling a struct error. Callers add context; whoever handles the error logs it, once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Names cross process boundaries and are stored: they never change. */
#define ERROR_CODES(X)                                                          \
    X(INTERNAL, -1, "internal")         /* our fault, or the host's */          \
    X(INVALID, -2, "invalid")           /* the input is wrong */                \
    X(UNAUTHORIZED, -3, "unauthorized") /* no valid credential */               \
    X(FORBIDDEN, -4, "forbidden")       /* not permitted */                     \
    X(NOT_FOUND, -5, "not_found")       /* no such thing */                     \
    X(CONFLICT, -6, "conflict")         /* exists, or in the wrong state */     \
    X(PRECONDITION, -7, "precondition") /* something must be done first */      \
    X(STALE, -8, "stale")               /* a later generation has taken over */ \
    X(TOO_LARGE, -9, "too_large")       /* over a size limit */                 \
    X(LIMIT, -10, "limit")              /* over a count or rate limit */        \
    X(CAPACITY, -11, "capacity")        /* no memory or disk left */            \
    X(BUSY, -12, "busy")                /* held by someone else */              \
    X(UNAVAILABLE, -13, "unavailable")  /* a peer cannot be reached */          \
    X(CLOSED, -14, "closed")            /* the peer has gone */                 \
    X(TIMEOUT, -15, "timeout")          /* the deadline has passed */           \
    X(CANCELED, -16, "canceled")        /* the coroutine was canceled */        \
    X(PROTOCOL, -17, "protocol")        /* the peer sent nonsense */            \
    X(UNSUPPORTED, -18, "unsupported")  /* not offered here */

enum error_code {
#define X(id, value, name) ERR_##id = (value),
    ERROR_CODES(X)
#undef X
};

struct error {
    int code;
    char reason[48]; /* a token for programs, such as "disk_full"; often empty */
    char message[512];
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void error_fill(struct error *err, int code, const char *reason, const char *format, ...)
    PRINTF_LIKE(4);
void error_fill_errno(struct error *err, int errnum, const char *format, ...) PRINTF_LIKE(3);
void error_prepend(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Shows the compiler and the analyzer that a failure is never mistaken for success. */
static inline int error_failure(int code)
{
    return code < 0 ? code : ERR_INTERNAL;
}

/* These fill *err and evaluate to its code. Their arguments may point into *err. */
#define error_set(err, error_code, ...) error_reason(err, error_code, "", __VA_ARGS__)
#define error_reason(err, error_code, reason, ...) \
    (error_fill(err, error_code, reason, __VA_ARGS__), error_failure((err)->code))
/* "<text>: <strerror>", with the code that fits errnum. */
#define error_errno(err, errnum, ...) \
    (error_fill_errno(err, errnum, __VA_ARGS__), error_failure((err)->code))
/* "<text>: <the message so far>", keeping code and reason. */
#define error_wrap(err, ...) (error_prepend(err, __VA_ARGS__), error_failure((err)->code))

const char *error_name(int code);
/* ERR_INTERNAL for a name that is not in the list. */
int error_from_name(const char *name);
/* Whether the same call may well succeed a little later: a peer was away or slow. */
bool error_is_transient(int code);
