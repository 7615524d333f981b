/* From options to request bodies. The caller owns *ret. */
#pragma once

#include "verbs/args.h"

#include <jansson.h>

/* Sets the key to the text. Fails unless both are UTF-8; `what` names them in the message. */
int request_set_text(json_t *object, const char *key, const char *text, const char *what,
                     struct error *err);

int request_sandbox(const struct args *args, json_t **ret, struct error *err);
int request_command(const struct args *args, json_t **ret, struct error *err);
