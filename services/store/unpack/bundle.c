#include "unpack/bundle.h"

#include "base/text.h"

#define OFFERS_MAX_BYTES 250

struct bundle {
    struct work *work;
    struct tree *files;
};

static int find_file(const struct bundle *bundle, const char *path, struct span *ret,
                     struct error *err)
{
    const struct node *node = path ? tree_find(bundle->files, path) : NULL;
    if (!node || !S_ISREG(node->is.mode))
        return error_set(err, ERR_INVALID, "the archive lacks the file \"%.100s\"", path ?: "");
    *ret = node->is.data;
    return 0;
}

static int read_file(const struct bundle *bundle, const char *path, struct buf *out,
                     struct error *err)
{
    struct span span;
    return find_file(bundle, path, &span, err) ?: work_read_document(bundle->work, span, out, err);
}

static int fetch(void *bundle, const struct descriptor *descriptor, struct buf *out,
                 struct error *err)
{
    AUTO_FREE char *path = xasprintf("blobs/sha256/%s", descriptor->sha256);
    return read_file(bundle, path, out, err);
}

static int find_blob(const struct bundle *bundle, const struct descriptor *descriptor,
                     struct span *ret, struct error *err)
{
    AUTO_FREE char *path = xasprintf("blobs/sha256/%s", descriptor->sha256);
    char sha256[DIGEST_SIZE];
    if (find_file(bundle, path, ret, err) < 0 || work_hash(bundle->work, *ret, sha256, err) < 0)
        return error_failure(err->code);
    return oci_verify(descriptor, ret->size_bytes, sha256, err);
}

static int open_layout(struct bundle *bundle, struct parts *ret, struct error *err)
{
    AUTO_BUF struct buf index = {0};
    AUTO_FREE struct manifest *manifest = xcalloc(1, sizeof(*manifest));
    if (read_file(bundle, "index.json", &index, err) < 0 ||
        oci_find_manifest(&index, bundle->work->order->name, fetch, bundle, manifest, err) < 0 ||
        find_blob(bundle, &manifest->config, &ret->config, err) < 0)
        return err->code;
    for (ret->layer_count = 0; ret->layer_count < manifest->layer_count; ret->layer_count++)
        if (find_blob(bundle, &manifest->layers[ret->layer_count], &ret->layers[ret->layer_count],
                      err) < 0)
            return err->code;
    return 1;
}

static int choose_saved(const json_t *images, const char *name, const json_t **ret,
                        struct error *err)
{
    AUTO_BUF struct buf offers = {0};
    size_t count = 0, i, j;
    const json_t *image, *tag;
    json_array_foreach(images, i, image) {
        bool fits = !*name;
        json_array_foreach(json_object_get(image, "RepoTags"), j, tag) {
            fits |= oci_name_fits(json_string_value(tag), name);
            if (offers.length < OFFERS_MAX_BYTES)
                buf_printf(&offers, "%s%.80s", offers.length ? ", " : "",
                           json_string_value(tag) ?: "?");
        }
        if (fits && count++ == 0)
            *ret = image;
    }
    const char *names = offers.length ? offers.data : "images with no name";
    if (count == 0)
        return error_set(err, ERR_INVALID, "there is no image \"%.100s\", only %s", name, names);
    if (count > 1)
        return error_set(err, ERR_INVALID, "there are several images, so name one of: %s", names);
    return 0;
}

/* Nothing here has a digest, but the configuration has the layers'. */
static int open_saved(const struct bundle *bundle, const json_t *images, struct parts *ret,
                      struct error *err)
{
    const json_t *image = NULL, *path;
    if (choose_saved(images, bundle->work->order->name, &image, err) < 0 ||
        find_file(bundle, json_get_text(image, "Config"), &ret->config, err) < 0)
        return err->code;
    const json_t *layers = json_object_get(image, "Layers");
    if (json_array_size(layers) > OCI_LAYERS_MAX)
        return error_set(err, ERR_INVALID, "the image has over %d layers", OCI_LAYERS_MAX);
    json_array_foreach(layers, ret->layer_count, path) {
        if (find_file(bundle, json_string_value(path), &ret->layers[ret->layer_count], err) < 0)
            return err->code;
    }
    return 1;
}

int bundle_open(struct work *work, struct tree *files, struct parts *ret, struct error *err)
{
    struct bundle bundle = {work, files};
    /* A later Docker writes a layout too, but names its images only here. A root filesystem may
     * have some other manifest.json. */
    AUTO_BUF struct buf text = {0};
    AUTO_JSON json_t *images = NULL;
    if (read_file(&bundle, "manifest.json", &text, err) == 0 &&
        oci_parse(&text, "manifest.json", &images, err) == 0 &&
        json_get_text(json_array_get(images, 0), "Config"))
        return open_saved(&bundle, images, ret, err);
    if (tree_find(files, "oci-layout"))
        return open_layout(&bundle, ret, err);
    if (tree_find(files, "repositories") && !tree_find(files, "etc") && !tree_find(files, "bin"))
        return error_set(err, ERR_INVALID,
                         "the archive looks like a saved image, but has no usable manifest.json");
    return 0;
}
