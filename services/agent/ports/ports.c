#include "ports/ports.h"

#include "base/mem.h"

int ports_answer(UNUSED int fd, UNUSED const Guest__PortCall *call, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
}
