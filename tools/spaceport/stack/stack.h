/* The verbs that run the whole platform on one machine.
 *
 * Each takes its own name as argv[0] and expects the settings to be loaded. It handles --help,
 * prints its own errors and returns the exit code. */
#pragma once

#include "base/error.h"

int stack_up(int argc, char **argv);
int stack_down(int argc, char **argv);
int stack_status(int argc, char **argv);
int stack_env(int argc, char **argv);
int stack_doctor(int argc, char **argv);
int stack_rekey(int argc, char **argv);
/* Hands the verb over to spaceport-ops. */
int stack_run_ops(int argc, char **argv);

/* Becomes that program from beside this one, with the verb and what follows argv[0] as its
 * arguments. If it returns, it has said why. */
void stack_hand_over(const char *name, const char *verb, int argc, char **argv);

struct stack_access {
    char api_url[320], data_plane_url[320], token[128];
};

/* How to reach the stack in `dir`, or in SPACE_DIR if that is NULL. The stack may be down. Fails
 * with ERR_NOT_FOUND if it has never been up, and ERR_FORBIDDEN if its key is another user's. */
int stack_read_access(const char *dir, struct stack_access *ret, struct error *err);
