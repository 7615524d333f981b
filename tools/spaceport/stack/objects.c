#include "objects.h"

#include "base/text.h"

#include <stdlib.h>

static const char *variable(const char *name)
{
    return getenv(name) ?: "";
}

void objects_location(char out[OBJECTS_LOCATION_SIZE])
{
    if (*variable("SPACE_S3_BUCKET"))
        text_format(out, OBJECTS_LOCATION_SIZE, "s3:%s/%s", variable("SPACE_S3_BUCKET"),
                    variable("SPACE_S3_PREFIX"));
    else if (*variable("SPACE_OBJECT_DIR"))
        text_format(out, OBJECTS_LOCATION_SIZE, "dir:%s", variable("SPACE_OBJECT_DIR"));
    else
        text_copy(out, OBJECTS_LOCATION_SIZE, OBJECTS_EMBEDDED);
    text_sanitize(out);
}

static const char *describe(const char *location)
{
    return text_equal(location, OBJECTS_EMBEDDED) ? "the stack's own directory" : location;
}

int objects_check_location(const struct stack *stack, struct error *err)
{
    char wanted[OBJECTS_LOCATION_SIZE];
    objects_location(wanted);
    const char *known = stack->config.objects;
    if (!*known || text_equal(known, wanted))
        return 0;
    return error_set(err, ERR_CONFLICT,
                     "snapshots are kept in %s, but SPACE_S3_* and SPACE_OBJECT_DIR now name %s; "
                     "set them as before, or move the objects and add --objects-moved",
                     describe(known), describe(wanted));
}
