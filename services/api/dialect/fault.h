/* Errors as HTTP shows them. */
#pragma once

#include "base/error.h"
#include "json/json.h"

/* Reasons of the dialects' own. A guest's reasons never hold '='. */
#define REASON_FIELD(name) "field=" name        /* the request's field that is wrong */
#define REASON_STATUS(status) "status=" #status /* in place of the code's usual HTTP status */
#define REASON_WRONG_SHAPE REASON_STATUS(422)
#define REASON_NO_PATH "resource=path"
#define REASON_NOT_SUPPORTED "not_supported"

enum plane {
    PLANE_MANAGEMENT,
    PLANE_DATA
};

struct fault {
    int status;
    const char *code;
    const char *message; /* may point into the error */
    bool retryable;
    int retry_after_s; /* 0 for no advice */
};

struct fault fault_from(const struct error *err, enum plane plane);
