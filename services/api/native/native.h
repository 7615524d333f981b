/* The native dialect: handlers for http_server_start_with(), whose `arg` is a struct listener. */
#pragma once

#include "dialect/request.h"
#include "native/fault.h"

void native_handle(struct http_exchange *exchange, void *arg);
void native_refuse(struct http_exchange *exchange, int status, const char *message, void *arg);
