#include "guest/failure.h"

#include "base/mem.h"
#include "base/text.h"

static bool is_fit_reason(const char *reason, size_t max_length)
{
    static const char *const ours[] = {"sandbox_not_running", "quota_exceeded",
                                       "idempotency_conflict", "session_ended"};
    for (size_t i = 0; i < ARRAY_LEN(ours); i++)
        if (text_equal(reason, ours[i]))
            return false;
    return text_is_made_of(reason, TEXT_LOWER "_", max_length);
}

int guest_failure(const Guest__Error *error, struct error *err)
{
    static const int permitted[] = {ERR_INVALID,   ERR_FORBIDDEN,    ERR_NOT_FOUND,
                                    ERR_CONFLICT,  ERR_PRECONDITION, ERR_LIMIT,
                                    ERR_TOO_LARGE, ERR_UNSUPPORTED,  ERR_CAPACITY};
    int code = ERR_PROTOCOL;
    for (size_t i = 0; i < ARRAY_LEN(permitted); i++)
        if (text_equal(error->code, error_name(permitted[i])))
            code = permitted[i];
    bool keeps_reason = is_fit_reason(error->reason, sizeof(err->reason) - 1);
    error_fill(err, code, keeps_reason ? error->reason : "", "%s", error->message);
    text_sanitize(err->message);
    return code;
}
