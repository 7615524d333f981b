#include "watches/watches.h"

#include "base/mem.h"

int watches_answer(UNUSED int fd, UNUSED const Guest__WatchCall *call, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
}
