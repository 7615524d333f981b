/* The small JSON files of a stack. Each names its version, and is replaced as a whole.
 * A missing file gives ERR_NOT_FOUND; a damaged one, or a later release's, ERR_PROTOCOL. */
#pragma once

#include "base/fs.h"
#include "layout.h"
#include "stack.h"
#include "json/json.h"

/* `text` is changed in place. */
int state_parse(char *text, json_t **ret, struct error *err);
int state_read(const char *path, json_t **ret, struct error *err);
/* Takes over `object`, and adds the version. */
int state_write(const char *path, json_t *object, mode_t mode, enum fs_durability durability,
                struct error *err);

int config_decode(json_t *object, struct config *ret, struct error *err);
int config_load(struct stack *stack, struct error *err);
int config_save(struct stack *stack, struct error *err);

int secrets_load(struct stack *stack, struct error *err);
int secrets_save(const struct stack *stack, struct error *err);
/* Generates and saves them. */
int secrets_create(struct stack *stack, struct error *err);
/* After secrets_load(): generates and saves the one that earlier releases did not have. */
int secrets_complete(struct stack *stack, struct error *err);

int access_decode(json_t *object, struct stack_access *ret, struct error *err);
/* The file goes to the user who ran sudo; without one it keeps its owner. */
int access_save(const struct stack *stack, const struct stack_access *access, struct error *err);
