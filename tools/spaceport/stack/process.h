/* Starting programs and waiting for them. All of it blocks. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

/* Arguments or an environment, ending in NULL. Zeroed is empty. Freeing wipes them. */
struct words {
    char **items;
    size_t count;
};

void words_add(struct words *words, const char *format, ...) PRINTF_LIKE(2);
void words_add_all(struct words *words, const char *const *list);
#define WORDS_ADD(words, ...) words_add_all(words, (const char *const[]){__VA_ARGS__, NULL})
void words_free(struct words *words);

/* Zeroed, a command runs as the caller, with an empty environment. */
struct command {
    struct words args; /* the first is the program's path */
    struct words env;
    uid_t user;
    gid_t group;
    char cgroup[96];
    int stdout_fd;    /* 0: with its standard error */
    bool private_ipc; /* its System V objects vanish with its last process */
};

void command_free(struct command *command);
#define AUTO_COMMAND AUTO(command_free)

/* Starts the command in / and in a session of its own, with no descriptors but the standard three.
 * An input_fd of -1 means /dev/null. Returns its pid once the program is running. */
pid_t command_start(const struct command *command, int input_fd, int output_fd, struct error *err);

/* Runs it to its end. `input` and `output` may be NULL. A failure quotes the end of its output. */
int command_run(const struct command *command, const char *input, int64_t timeout_ms,
                struct buf *output, struct error *err);

/* A program on the PATH or in the system's directories, or NULL. The caller frees it. */
char *program_find(const char *name);
/* The PATH, with the system's directories after it. The caller frees it. */
char *program_search_path(void);

/* A pidfd, or -1. */
int process_open(pid_t pid);
void process_signal(int pidfd, int signal_number);
/* Whether it ended in time. */
bool process_wait(int pidfd, int64_t timeout_ms);
/* Sends the signal, and SIGKILL after grace_ms. Returns whether the first was enough. */
bool process_stop(int pidfd, int signal_number, int64_t grace_ms);
/* "exited with status 1", from a status of waitpid(). The caller frees it. */
char *process_describe_end(int status);

void sleep_ms(int64_t duration_ms);
