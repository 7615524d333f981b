#include "steps/mounts.h"

#include "base/text.h"
#include "runner.h"
#include "scheduler.h"
#include "steps/steps.h"

static size_t count_of(const struct operation *operation)
{
    return MIN(json_array_size(operation->mounts), DRIVE_COUNT);
}

static Node__Volume *add(struct mounts *mounts, const json_t *mount, const char *snapshot_key)
{
    Node__Volume *volume = mounts->pointers[mounts->count] = &mounts->items[mounts->count];
    mounts->count++;
    node__volume__init(volume);
    volume->drive = json_integer_value(json_object_get(mount, "drive"));
    volume->size_mib = json_integer_value(json_object_get(mount, "size_mib"));
    volume->snapshot_id = (char *)(json_get_text(mount, snapshot_key) ?: "");
    volume->path = (char *)json_get_text(mount, "path");
    volume->read_only = json_is_true(json_object_get(mount, "read_only"));
    return volume;
}

int mounts_to_start(const struct operation *operation, struct mounts *ret, struct error *err)
{
    ret->count = 0;
    for (size_t i = 0; i < count_of(operation); i++) {
        const json_t *mount = json_array_get(operation->mounts, i);
        const char *holder = json_get_text(mount, "waits_for");
        if (holder) {
            runner_look_at(holder);
            return error_set(err, ERR_UNAVAILABLE, "waiting for the volume at %s to be saved",
                             json_get_text(mount, "path"));
        }
        add(ret, mount, "source")->is_mounted =
            operation->saved_is_restorable && json_is_true(json_object_get(mount, "is_part"));
    }
    return 0;
}

int mounts_fetch(const struct operation *operation, struct error *err)
{
    for (size_t i = 0; i < count_of(operation); i++) {
        const json_t *mount = json_array_get(operation->mounts, i);
        const char *source = json_get_text(mount, "source");
        if (!source || saved_fetch(operation, source, err) == 0)
            continue;
        if (!text_equal(err->reason, "snapshot_lost"))
            return error_wrap(err, "the volume at %s", json_get_text(mount, "path"));
        return error_reason(err, ERR_PRECONDITION, "volume_lost",
                            "the volume at %s was lost before it was durable; a clone of it with "
                            "`last_durable` has an earlier state",
                            json_get_text(mount, "path"));
    }
    return 0;
}

void mounts_to_save(const struct operation *operation, struct mounts *ret)
{
    ret->count = 0;
    for (size_t i = 0; i < count_of(operation); i++)
        add(ret, json_array_get(operation->mounts, i), "save_as");
}

void mounts_note_saved(struct operation *operation, const struct mounts *mounts,
                       const Node__Captured *captured)
{
    for (size_t i = 0; i < MIN(mounts->count, captured->n_volume_bytes); i++) {
        if (captured->volume_bytes[i] == 0)
            continue;
        AUTO_FREE char *drive = xasprintf("%u", mounts->items[i].drive);
        operation->saved_drives = operation->saved_drives ?: json_object();
        json_object_set_new(operation->saved_drives, drive,
                            json_integer((json_int_t)captured->volume_bytes[i]));
    }
}

int mounts_save_writable(struct operation *operation, bool ends, struct error *err)
{
    struct mounts mounts = {0};
    for (size_t i = 0; i < count_of(operation); i++) {
        const json_t *mount = json_array_get(operation->mounts, i);
        if (!json_is_true(json_object_get(mount, "read_only")))
            add(&mounts, mount, "save_as");
    }
    if (mounts.count == 0)
        return 0;
    Node__SaveVolumesRequest request = NODE__SAVE_VOLUMES_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.ends = ends;
    mounts_put_in(&request, &mounts);
    AUTO_MESSAGE Node__Captured *captured = NULL;
    int result = step_call(operation, "SaveVolumes", &request, &captured, err);
    if (result == 0)
        mounts_note_saved(operation, &mounts, captured);
    /* A sandbox whose node has lost it has nothing newer than its volumes. */
    return result < 0 && text_equal(err->reason, "sandbox_not_running") ? 0 : result;
}

int mounts_record(struct db *transaction, const struct operation *operation, struct error *err)
{
    if (!operation->saved_drives)
        return 0;
    AUTO_FREE char *sizes = json_format(operation->saved_drives);
    return execute(transaction, "SELECT record_drives($1, $2, $3, $4)",
                   DB_ARGS(operation->sandbox_id, operation->id, sizes,
                           text_equal(operation->capture_id, operation->id) ? "t" : "f"),
                   err);
}

int mounts_copy_parts(struct db *transaction, const struct operation *operation, struct error *err)
{
    if (!operation->mounts)
        return 0;
    return execute(transaction,
                   "INSERT INTO capture_parts "
                   "SELECT $1, drive, part_id, volume_id, path, read_only, size_mib "
                   "FROM capture_parts WHERE capture_id = $2",
                   DB_ARGS(operation->capture_id, operation->saved_id), err);
}

int mounts_finish_clones(struct db *transaction, const struct operation *operation,
                         struct error *err)
{
    if (!operation->mounts)
        return 0;
    AUTO_FREE char *children = json_format(json_object_get(operation->args, "children"));
    return execute(transaction,
                   "UPDATE volumes v SET capture_id = p.part_id, is_ready = true "
                   "FROM volume_mounts m JOIN capture_parts p USING (drive) "
                   "WHERE m.sandbox_id IN (SELECT jsonb_array_elements_text($1)::uuid)"
                   "  AND p.capture_id = $2 AND v.id = m.volume_id AND NOT v.is_ready",
                   DB_ARGS(children, operation->capture_id), err);
}

int mounts_abandon(struct db *transaction, const struct operation *operation, int64_t delay_ms,
                   struct error *err)
{
    if (!operation->mounts)
        return 0;
    return execute(transaction,
                   "INSERT INTO captures (id, type, state, vcpus, memory_mib, held_until) "
                   "SELECT part_id($1, drive), 'disk', 'purging', 0, 0,"
                   "  now() + $2 * interval '1 ms' "
                   "FROM generate_series(0, $3::integer - 1) drive ON CONFLICT DO NOTHING",
                   DB_ARGS(operation->id, DB_INT(delay_ms), DB_INT(count_of(operation))), err);
}

static int save_volumes(struct operation *operation, struct error *err)
{
    return mounts_save_writable(operation, false, err);
}

const struct step step_save_volumes = {
    .run = save_volumes, .record = mounts_record, .captures = true};
