/* From options to request bodies. The caller owns *ret. */
#pragma once

#include "verbs/args.h"

#include <jansson.h>

/* Sets the key to the text. Fails unless both are UTF-8; `what` names them in the message. */
int request_set_text(json_t *object, const char *key, const char *text, const char *what,
                     struct error *err);

/* These set the key if the option was given. */
int request_set_number(json_t *object, const char *key, const struct args *args,
                       enum option_id option, uint64_t min, struct error *err);
int request_set_duration(json_t *object, const char *key, const struct args *args,
                         enum option_id option, struct error *err);

/* Reads the JSON object in the file that the option names, or in standard input for "-". */
int request_read_file(const struct args *args, enum option_id option, json_t **ret,
                      struct error *err);

/* All of a create but its network policy and its snapshot. */
int request_sandbox(const struct args *args, json_t **ret, struct error *err);
/* All of a PATCH to this sandbox but its network policy. */
int request_update(const struct args *args, const json_t *sandbox, json_t **ret, struct error *err);
int request_command(const struct args *args, json_t **ret, struct error *err);
