/* Request bodies for volumes, under the rules of native/body.h. */
#pragma once

#include "core/volume.h"

int body_volume(json_t *body, struct volume_spec *ret, struct error *err);
/* *ret_label may be NULL. */
int body_volume_snapshot(json_t *body, const char **ret_label, struct error *err);
/* From a create's `volume_mounts`, which may be NULL, to the `mounts` of its spec. */
int body_volume_mounts(const json_t *list, json_t **ret, struct error *err);

/* Back again, for one of them. */
json_t *volume_mount_render(const json_t *mount);
const char *volume_permissions(const json_t *mount);
