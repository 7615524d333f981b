/* The limits of protos/guest_terminals.proto. */
#pragma once

#define INPUT_WINDOW_BYTES ((size_t)256 * 1024)
#define WRITER_NAME_MAX_BYTES 128
#define TERMINAL_SIDE_MAX 65535
#define SIGNAL_NUMBER_MAX 64

/* Why a TerminalCall is a conflict. */
#define REASON_ALREADY_ATTACHED "session_already_attached"
