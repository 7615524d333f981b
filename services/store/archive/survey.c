#include "archive/archive.h"

#include "boot.h"
#include "record.h"
#include "snapshots.h"

static json_t *describe(const Store__SnapshotInfo *info)
{
    static const Store__SnapshotInfo blank = STORE__SNAPSHOT_INFO__INIT;
    info = info ?: &blank;
    return json_pack("{s:b, s:o, s:o, s:o, s:I, s:I}", "disk_only", info->disk_only, "boot_digest",
                     json_text(info->boot_digest), "runtime", json_text(info->runtime),
                     "vmm_version", json_text(info->vmm_version), "machine_revision",
                     (json_int_t)info->machine_revision, "agent_protocol",
                     (json_int_t)info->agent_protocol);
}

static int examine(const struct vault *vault, const char *id, json_t **ret, struct error *err)
{
    AUTO_MESSAGE Store__Snapshot *local = NULL;
    AUTO(manifest_free) struct manifest manifest = {0};
    int result = snapshots_get(vault->pool, id, &local, err);
    if (result < 0)
        result = vault_get_manifest(vault, id, &manifest, err);
    if (error_is_transient(result))
        return result;
    const Store__Snapshot *found = local ?: manifest.snapshot;
    *ret = found ? describe(found->info)
                 : json_pack("{s:o, s:b}", "problem", json_text(err->message), "is_later",
                             result == ERR_UNSUPPORTED);
    return 0;
}

int archive_survey(const struct vault *vault, const struct images *images,
                   const struct fs_names *ids, json_t *report, struct error *err)
{
    AUTO_BUF struct buf format = {0};
    if (fs_read(vault->pool->fd, "FORMAT", KIB(4), &format, err) < 0 ||
        record_check_version(buf_text(&format), format.length, POOL_FORMAT, err) < 0)
        json_object_set_new(report, "pool_problem", json_text(err->message));

    char digest[DIGEST_SIZE];
    if (boot_foresee(images, digest, err) < 0)
        return error_failure(err->code);
    json_object_set_new(report, "boot_digest", json_string(digest));

    json_t *snapshots = json_object();
    json_object_set_new(report, "snapshots", snapshots);
    for (size_t i = 0; i < ids->count; i++) {
        json_t *described = NULL;
        if (examine(vault, ids->names[i], &described, err) < 0)
            return error_failure(err->code);
        json_object_set_new(snapshots, ids->names[i], described);
    }
    return 0;
}
