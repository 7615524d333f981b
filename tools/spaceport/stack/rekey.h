/* The file of master keys; `spaceport secret rekey` is in stack.h. */
#pragma once

#include <stdbool.h>

/* Whether the file's text has the key with this id. */
bool rekey_file_has(const char *text, const char *id);
