/* What a host needs. `doctor` shows every finding, and `up` refuses to start on a failure. */
#pragma once

#include "host.h"
#include "layout.h"

enum check_verdict {
    VERDICT_OK,
    VERDICT_WARN,
    VERDICT_FAIL
};

struct finding {
    const char *name;
    enum check_verdict verdict;
    char *detail;
    const char *remedy; /* NULL if it is fine */
};

struct findings {
    struct finding *items;
    size_t count;
};

/* `name` and `remedy` must be constants. The remedy of what is fine is dropped. */
void findings_add(struct findings *findings, const char *name, enum check_verdict verdict,
                  const char *remedy, const char *format, ...) PRINTF_LIKE(5);
void findings_free(struct findings *findings);
/* Prints them; a table ends with one of the two sentences. Returns doctor's exit code. */
int findings_report(const struct findings *findings, bool json, const char *if_ok,
                    const char *if_not);

/* Loads the services' settings, as the stack would give them, and runs every check. pool_bytes is
 * 0 unless the user named a size. */
void checks_run(const struct stack *stack, uint64_t pool_bytes, struct findings *out);

/* The parts of checks_run() that have files of their own. */
void checks_data(const struct stack *stack, struct findings *out);
void checks_kernel(bool needs_loop, struct findings *out);
void checks_runtime(const struct host *host, struct findings *out);
void checks_production(const struct host *host, struct findings *out);
