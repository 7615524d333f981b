/* What `spaceport backup`, `restore` and `doctor --upgrade` need done with the store's formats.
 * An archive is an object store in a directory. `ids` are those of snapshots, sorted. All calls
 * block. */
#pragma once

#include "durable/vault.h"
#include "images.h"

#include "base/fs.h"
#include "json/json.h"

/* Leaves just these snapshots in the archive, each chunk checked against its name. What the archive
 * has already is not copied again. One that is missing or damaged becomes a member of `problems`.
 */
int archive_export(const struct vault *from, const struct vault *archive,
                   const struct fs_names *ids, json_t *problems, struct error *err);

/* Copies bytes, and parses none. Manifests go last. Unless `reuse` is set, it fails with
 * ERR_CONFLICT, having changed nothing, if `to` has snapshots. */
int archive_import(const struct vault *archive, const struct vault *to, bool reuse,
                   struct error *err);

/* Adds to `report` what this release makes of the pool and the snapshots:
 *
 *     {"pool_problem"?, "boot_digest", "snapshots": {ID: {"problem", "is_later"} or {"disk_only",
 *      "boot_digest", "runtime", "vmm_version", "machine_revision", "agent_protocol"}}} */
int archive_survey(const struct vault *vault, const struct images *images,
                   const struct fs_names *ids, json_t *report, struct error *err);
