/* What the verbs that administer an organization share. */
#pragma once

#include "verbs/verbs.h"

#define ADMIN_API "/admin/api/v1"

/* Things of one kind that an organization has. */
struct collection {
    struct kind kind;
    const char *path; /* below the organization's */
};

extern const struct collection admin_projects, admin_users, admin_keys;

/* client_call() and client_list() on a formatted path, with advice if the caller lacks the right.
 * A change is not repeated, since these routes take no Idempotency-Key. */
int admin_call(struct client *client, const char *method, const json_t *body, json_t **ret,
               struct error *err, const char *format, ...) PRINTF_LIKE(6);
int admin_list(struct client *client, json_t **ret, struct error *err, const char *format, ...)
    PRINTF_LIKE(4);

/* The organization that the word names, or the caller's for NULL. */
int admin_find_org(struct client *client, const char *word, char id[ID_SIZE], struct error *err);
/* The same for --org. */
int admin_org(struct client *client, const struct args *args, char id[ID_SIZE], struct error *err);
int admin_find(struct client *client, const char *org, const struct collection *collection,
               const char *word, char id[ID_SIZE], struct error *err);
/* Sets `suffix` to the path of --project below the organization's, or to "". */
int admin_project_path(struct client *client, const struct args *args, const char *org,
                       struct buf *suffix, struct error *err);

/* Deletes what each operand names, and returns the exit code. */
int admin_remove_each(struct client *client, const struct args *args,
                      const struct collection *collection, struct error *err);

/* A user's role as --role takes it. */
const char *admin_role_name(const json_t *user);

/* Prints the id, or with --json all of it. Returns 0. */
int admin_print_made(const struct args *args, const json_t *made);

/* Sets the key to a password from the terminal, or to the next line of standard input. A new one is
 * asked for twice. */
int admin_read_password(json_t *body, const char *key, const char *prompt, bool is_new,
                        struct error *err);

/* An option's RFC 3339 time as it is, or the time that lies its duration ahead (`sign` 1) or back
 * (-1). The caller frees *ret, which is left alone without the option. */
int admin_instant(const struct args *args, enum option_id option, int sign, char **ret,
                  struct error *err);
