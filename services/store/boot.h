/* Boot sets: a kernel and its initramfs, under a digest of both. They are plain files, since they
 * are hard-linked into jails. */
#pragma once

#include "images.h"
#include "pool.h"

#define BOOT_KERNEL "vmlinux"
#define BOOT_INITRAMFS "initramfs.cpio"

/* Imports the images if they have changed, and sets pool->boot_digest. If one is missing or the
 * pool is full, the last set stays current; it fails if there is none. */
int boot_import(struct pool *pool, const struct images *images, struct error *err);

/* The digest that an import would give them. */
int boot_foresee(const struct images *images, char digest[DIGEST_SIZE], struct error *err);

/* Removes the sets that are not current and that no VM was made to boot. */
int boot_sweep(const struct pool *pool, struct error *err);
