/* The JSON documents of a container image, in OCI's form or Docker's: indexes, manifests and
 * configurations. All of it is hostile. Errors are ERR_INVALID or ERR_UNSUPPORTED, and fit for the
 * user once they are sanitized. */
#pragma once

#include "base/id.h"
#include "base/message.h"
#include "json/json.h"

#include "images.pb-c.h"

#define OCI_DOCUMENT_MAX_BYTES MIB(4)
#define OCI_LAYERS_MAX 256
/* Of the settings that a configuration gives, together. */
#define OCI_SETTINGS_MAX_BYTES KIB(256)

struct descriptor {
    char sha256[DIGEST_SIZE];
    uint64_t size_bytes;
};

struct manifest {
    struct descriptor self; /* the digest is empty if the document that was given is the manifest */
    struct descriptor config, layers[OCI_LAYERS_MAX];
    size_t layer_count;
};

/* Parses an object or an array. `what` names it in an error. */
int oci_parse(const struct buf *text, const char *what, json_t **ret, struct error *err);
/* Fails unless the bytes have the descriptor's size and digest. */
int oci_verify(const struct descriptor *wanted, uint64_t size_bytes, const char *sha256,
               struct error *err);

/* Fills *out with a document, of at most OCI_DOCUMENT_MAX_BYTES. It need not check it. */
typedef int oci_fetch(void *arg, const struct descriptor *descriptor, struct buf *out,
                      struct error *err);
/* Fetches a document and checks it. */
int oci_load(oci_fetch *fetch, void *arg, const struct descriptor *descriptor, struct buf *out,
             struct error *err);

/* From an index or a manifest to the manifest for linux/amd64. `name`, unless it is empty, chooses
 * among the first index's entries. */
int oci_find_manifest(const struct buf *document, const char *name, oci_fetch *fetch, void *arg,
                      struct manifest *ret, struct error *err);

/* Whether an archive's name for an image, such as "example.test/app:1" or "1", is the one that was
 * asked for, whole or in part. */
bool oci_name_fits(const char *given, const char *wanted);

/* Zeroed is empty. */
struct config {
    Images__Image *image;          /* with its digest and settings */
    char (*diff_ids)[DIGEST_SIZE]; /* the SHA-256 of each layer's tar */
    size_t layer_count;
};

/* *out needs freeing even after a failure. */
int config_parse(const struct buf *text, struct config *out, struct error *err);
void config_free(struct config *config);

/* Appends the configuration of a bare filesystem: of one layer, or of none for NULL. */
void config_format_bare(const char *diff_id, struct buf *out);
