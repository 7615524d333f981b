/* The bodies of file watches and change tracking. They fail as those of native/body.h do. Nothing
 * here yields. */
#pragma once

#include "guest.pb-c.h"
#include "native/fault.h"

#define CHANGE_ROOTS_MAX 16
#define CHANGE_GLOBS_MAX 64 /* of each kind */

/* Gives the session's target, which the caller owns. */
int body_file_watch(json_t *body, json_t **ret, struct error *err);

/* It points into the body, and into itself. */
struct changes_spec {
    const char *user;
    Guest__EnableChanges message;
    ProtobufCBinaryData roots[CHANGE_ROOTS_MAX];
    char *includes[CHANGE_GLOBS_MAX], *excludes[2 * CHANGE_GLOBS_MAX];
};

int body_changes_enable(json_t *body, struct changes_spec *spec, struct error *err);

struct changes_query {
    Guest__ListChanges message;
    bool has_cursor;
    int64_t history; /* of the cursor */
};

int body_modified(json_t *body, struct changes_query *ret, struct error *err);

/* The caller frees it. */
char *changes_cursor(int64_t history, int64_t stamp);

/* The name of any value. */
const char *change_kind_name(Guest__ChangeKind kind);
/* The reply to `modified`, without its cursor, from a list that changes_check() has passed. */
json_t *changes_render(const Guest__ChangeList *list);
/* file_name_set() for a guest's bytes. */
void change_set_path(json_t *object, const char *field, ProtobufCBinaryData path);
