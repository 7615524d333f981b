#include "files/files.h"

#include "base/mem.h"

int files_answer(UNUSED int fd, UNUSED const Guest__FileCall *call, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
}
