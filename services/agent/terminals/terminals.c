#include "terminals/terminals.h"

#include "stream.h"
#include "terminals/writer.h"

#include "base/message.h"

#include <string.h>

static void release_console(struct console **console)
{
    console_release(*console);
}

int terminals_answer(int fd, const Guest__TerminalCall *call, struct error *err)
{
    AUTO_MESSAGE Guest__Attach *attach =
        guest__attach__unpack(NULL, call->attach.len, call->attach.data);
    if (!attach || !*call->writer || strlen(call->writer) > WRITER_NAME_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the call's process or writer is malformed");

    struct process *process;
    if (process_attach(attach, &process, err) < 0)
        return err->code;
    AUTO(release_console) struct console *console = console_hold(process->console);
    /* The record may go during the wait. */
    if (writer_await_turn(console, call, err) < 0 ||
        process_find(attach->process_id, &process, err) < 0)
        return err->code;

    struct waitq receipts = {0};
    struct writer *writer = NULL;
    if (writer_start(fd, console, call, call->skips_output ? &receipts : &process->news, &writer,
                     err) < 0)
        return err->code;
    /* If these fail there is nobody to tell, and a frame may be half sent. */
    int result = call->skips_output
                     ? stream_receipts(fd, process, writer, &receipts, err)
                     : stream_process_to(fd, process, attach->after_seq, writer, err);
    writer_free(writer, result == 0);
    return 0;
}
