/* The calls of protos/guest.proto. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Carries out the request and sends its replies, a failure's too. Yields. */
void call_answer(int fd, const Guest__Request *request);

/* Sends an error as the reply. Yields. */
void call_refuse(int fd, struct error *failure);
