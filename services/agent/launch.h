/* A command, checked and worked out into all that a new process needs. */
#pragma once

#include "account.h"

#include "guest.pb-c.h"

#define LAUNCH_ARGS_MAX 4096
#define LAUNCH_VARIABLES_MAX 4096

/* The arrays end with NULL. */
struct launch {
    struct account account;
    char **argv;
    char **env;
    char **programs; /* the paths to try for argv[0], in order */
    char *cwd;
    bool cwd_is_default; /* then "/" will do if it is missing */
    bool takes_input;
    uint16_t columns, rows; /* of its terminal; 0 for none */
};

/* Fails with ERR_INVALID for a malformed command or an unknown user. Does not yield. */
int launch_prepare(const Guest__Command *command, struct launch *ret, struct error *err);
void launch_free(struct launch *launch);

/* Fails with ERR_INVALID if there are too many, or a name is malformed. */
int launch_check_variables(Guest__Variable *const *variables, size_t count, struct error *err);

/* Frees an array that ends with NULL, and its strings. Accepts NULL. */
void strings_free(char **strings);
