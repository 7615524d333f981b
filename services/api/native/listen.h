/* Answers a client's frames on /attach, once it is attached. */
#pragma once

#include "native/outlet.h"

struct input;

/* Returns when the client has gone or said `close`, or when canceled. What is for a process goes to
 * `input`, and is refused if that is NULL. */
void listen_to_client(struct outlet *outlet, struct input *input);
