/* Volumes and their snapshots. Sandboxes mount them by core/sandbox.h. What is in a project that is
 * not open to the caller is ERR_NOT_FOUND, and one that a mount stands in the way of is
 * ERR_CONFLICT with the reason "volume_in_use". */
#pragma once

#include "core/audit.h"
#include "core/volume_name.h"

/* Exactly one of the size, `source_id` and `snapshot_id` is given. */
struct volume_spec {
    const char *name, *type; /* or NULL */
    int64_t size_mib;
    const char *source_id, *snapshot_id;
    bool last_durable; /* of the source's states */
};

/* Both end at once, and give the id of the operation that says so. A clone of a volume that is
 * being written first waits for that to be saved. */
int volume_create(const struct actor *actor, const struct volume_spec *spec,
                  const struct idempotency *idempotency, char ret_operation_id[UUID_SIZE],
                  struct error *err);
int volume_delete(const struct actor *actor, const char *id, const struct idempotency *idempotency,
                  char ret_operation_id[UUID_SIZE], struct error *err);

/* Any may be NULL. */
struct volume_filter {
    const char *id;
    const char *name;      /* for volumes */
    const char *volume_id; /* for snapshots */
};

/* Oldest first, as an array of
 *
 *     {volume_id, name, project_id, type, size_mib, source_id, state, created_at, saved_at,
 *      size_bytes, durable, upload_problem, attachments: [{sandbox_id, mount, read_only}]} */
int volume_list(const struct principal *viewer, struct volume_filter filter, struct range range,
                json_t **ret, struct error *err);

/* Waits for a save as a clone does. `label` may be NULL. */
int volume_snapshot_create(const struct actor *actor, const char *volume_id, const char *label,
                           const struct idempotency *idempotency, char ret_id[UUID_SIZE],
                           struct error *err);
/* Newest first, as an array of
 *
 *     {id, volume_id, project_id, label, size_mib, created_at, size_bytes, durable,
 *      upload_problem} */
int volume_snapshot_list(const struct principal *viewer, struct volume_filter filter,
                         struct range range, json_t **ret, struct error *err);
int volume_snapshot_delete(const struct actor *actor, const char *id, struct error *err);

/* Gives a running sandbox whose file calls have the volume as their root, and starts one if there
 * is none. It goes by itself once it is idle. */
int volume_open_files(const struct principal *viewer, const char *id, bool writes,
                      char ret_sandbox_id[UUID_SIZE], struct error *err);

/* Where a volume's files are to be found. */
struct volume_place {
    char sandbox_id[UUID_SIZE];
    char root[VOLUME_MOUNT_MAX_BYTES + 1]; /* its mount there; empty in a sandbox of the above */
};

/* The same, but if a sandbox has the volume mounted for writing it gives that one, in any state. */
int volume_locate_files(const struct principal *viewer, const char *id, bool writes,
                        struct volume_place *ret, struct error *err);

/* Takes a name in the project that the caller's new sandboxes go to, or an id. */
int volume_find(const struct principal *viewer, const char *name, char ret_id[UUID_SIZE],
                struct error *err);
/* From a sandbox's mounts, as JSON, to an array of {name, path}. One with no name has its id. */
int volume_name_mounts(const char *org_id, const char *mounts, json_t **ret, struct error *err);

/* Waits until the sandboxes that are being deleted have let go of the volume. */
int volume_await_leavers(const struct principal *viewer, const char *id, struct error *err);
