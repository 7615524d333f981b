/* The host as the checks of its runtime see it. Tests make one up in a directory. */
#pragma once

#include <stdbool.h>

struct host {
    int root_fd;            /* holds dev, proc and sys */
    const char *probe_path; /* where vm-manager remembers whether a guest booted on KVM */
};

/* The text of a file, named by its absolute path on the host, without white space at its ends; ""
 * if it cannot be read. The caller frees it. */
char *host_read(const struct host *host, const char *path);

/* Whether the word stands in the text between commas, white space or the text's ends. */
bool host_has_word(const char *text, const char *word);
