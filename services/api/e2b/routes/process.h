/* The handlers that process.def names. */
#pragma once

#include "e2b/envd/connect.h"
#include "e2b/environment.h"

/* Of a message with input, which is in base64. */
#define ENVD_INPUT_MAX_BYTES MIB(16)

#define ENVD_TAIL_SQL E2B_TARGET_SQL(", s.history")
#define ENVD_START_SQL E2B_COMMAND_SQL(", s.history" E2B_ENVIRONMENT_COLUMNS)

int envd_health(struct e2b_call *call, struct error *err);
int envd_start(struct e2b_call *call, struct error *err);
int envd_connect(struct e2b_call *call, struct error *err);
int envd_list_processes(struct e2b_call *call, struct error *err);
int envd_send_input(struct e2b_call *call, struct error *err);
int envd_stream_input(struct e2b_call *call, struct error *err);
int envd_close_stdin(struct e2b_call *call, struct error *err);
int envd_send_signal(struct e2b_call *call, struct error *err);
int envd_update(struct e2b_call *call, struct error *err);
