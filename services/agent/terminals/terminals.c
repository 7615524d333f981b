#include "terminals/terminals.h"

#include "base/mem.h"

int terminals_answer(UNUSED int fd, UNUSED const Guest__TerminalCall *call, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
}
