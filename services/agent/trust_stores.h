/* The places where a guest's programs look for the CAs that they trust. */
#pragma once

#include "base/error.h"

struct trust_variable {
    const char *name, *value;
};

#define TRUST_VARIABLE_COUNT 6

/* For programs that bring a store of their own. Ends with a NULL name. */
extern const struct trust_variable trust_store_variables[TRUST_VARIABLE_COUNT + 1];

/* Makes the CAs in this PEM text trusted under the working directory, which stands for the root, in
 * place of those of the last call. All other CAs stay. A file that is right is not written again.
 * Blocks, for as long as the disk does.
 *
 * Fails if a file that the variables name could not be written. Otherwise returns 0, or 1 and the
 * last problem in *err if some other store could not. */
int trust_stores_install(const char *authorities, struct error *err);

/* The same for one more bundle, if the path is absolute and the file exists. Call it first, while
 * the CAs of the last installation can still be told. */
int trust_stores_extend(const char *path, const char *authorities, struct error *err);
