/* What the template gives commands and file calls that do not say otherwise. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Only the first call has an effect. It precedes the workload, so any thread may read the result.
 */
int defaults_set(const Guest__Defaults *wanted, struct error *err);
/* For tests. */
void defaults_forget(void);

/* Never NULL. */
const Guest__Defaults *defaults_get(void);
/* The user that is asked for or, for "", the default one. */
const char *defaults_user(const char *asked);
/* NULL if the template does not set it. */
const char *defaults_variable(const char *name);
