#include "base/error.h"

#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Builds "<format>[: <cause>]" aside, since the arguments may point into *err. */
__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *cause,
                                                          const char *format, va_list args)
{
    char text[sizeof(err->message)];
    vsnprintf(text, sizeof(text), format, args);

    char whole[sizeof(err->message)];
    text_format(whole, sizeof(whole), "%s%s%s", text, cause ? ": " : "", cause ?: "");
    text_copy(err->message, sizeof(err->message), whole);
}

void error_fill(struct error *err, int code, const char *reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    text_copy(err->reason, sizeof(err->reason), reason);
    err->code = code;
}

static int code_for_errno(int errnum)
{
    switch (errnum) {
    case ENOENT:
        return ERR_NOT_FOUND;
    case EACCES:
    case EPERM:
        return ERR_FORBIDDEN;
    case EEXIST:
        return ERR_CONFLICT;
    case ENOSPC:
    case EDQUOT:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return ERR_CAPACITY;
    case EBUSY:
    case EADDRINUSE:
        return ERR_BUSY;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
        return ERR_UNAVAILABLE;
    case EPIPE:
    case ECONNRESET:
        return ERR_CLOSED;
    case ETIMEDOUT:
        return ERR_TIMEOUT;
    default:
        return ERR_INTERNAL;
    }
}

void error_fill_errno(struct error *err, int errnum, const char *format, ...)
{
    char cause[128];
    va_list args;
    va_start(args, format);
    compose(err, strerror_r(errnum, cause, sizeof(cause)), format, args);
    va_end(args);
    text_copy(err->reason, sizeof(err->reason),
              errnum == ENOSPC || errnum == EDQUOT ? "disk_full" : "");
    err->code = code_for_errno(errnum);
}

void error_prepend(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}

const char *error_name(int code)
{
#define X(id, value, name) \
    if (code == (value))   \
        return name;
    ERROR_CODES(X)
#undef X
    return code >= 0 ? "ok" : "internal";
}

int error_from_name(const char *text)
{
#define X(id, value, name)      \
    if (text_equal(text, name)) \
        return value;
    ERROR_CODES(X)
#undef X
    return ERR_INTERNAL;
}

bool error_is_transient(int code)
{
    return code == ERR_UNAVAILABLE || code == ERR_CLOSED || code == ERR_TIMEOUT ||
           code == ERR_CANCELED || code == ERR_BUSY;
}
