/* Pulls from a registry, by the OCI distribution protocol. Calls block. What a registry does wrong
 * has the reason "registry", and never a transient code. */
#pragma once

#include "task.h"

#include "image/oci.h"

/* Reads the settings, before there are threads. An error names the setting. */
int registries_load(struct error *err);
void registries_unload(void);

struct registry;

/* Sends nothing. Borrows the task and the source. */
int registry_open(struct task *task, const Images__Source *source, struct registry **ret,
                  struct error *err);
/* Accepts NULL. */
void registry_close(struct registry *registry);

/* Finds the image's manifest, and fills *config with its configuration. */
int registry_resolve(struct registry *registry, struct manifest *ret, struct buf *config,
                     struct error *err);
/* REGISTRY/REPOSITORY@sha256:HEX. The caller frees it. */
char *registry_pin(const struct registry *registry, const struct manifest *manifest);

/* Writes a blob to a file from `offset` on, and checks it. Adds to the task's done_bytes. */
int registry_download(struct registry *registry, const struct descriptor *blob, int fd,
                      uint64_t offset, struct error *err);
