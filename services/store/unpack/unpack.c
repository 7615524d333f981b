#include "unpack/unpack.h"

#include "unpack/bundle.h"
#include "unpack/ext4.h"
#include "unpack/layer.h"

#include "base/text.h"

static int read_config(const struct work *work, struct span span, struct config *out,
                       struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (work_read_document(work, span, &text, err) < 0)
        return error_failure(err->code);
    return config_parse(&text, out, err);
}

static int apply_layer(struct work *work, struct span layer, const char *diff_id, struct tree *tree,
                       struct error *err)
{
    struct span tar;
    char sha256[DIGEST_SIZE];
    if (work_decompress(work, layer, &tar, err) < 0 || work_hash(work, tar, sha256, err) < 0)
        return error_failure(err->code);
    if (!text_equal(sha256, diff_id))
        return error_set(err, ERR_INVALID, "it does not match its digest, sha256:%s", diff_id);
    return layer_apply(work, tar, tree, err);
}

static int apply_layers(struct work *work, const struct parts *parts, const struct config *config,
                        struct tree *tree, struct error *err)
{
    uint32_t count = (uint32_t)parts->layer_count;
    if (count != config->layer_count)
        return error_set(err, ERR_INVALID,
                         "the image has %u layers, but its configuration lists %zu", count,
                         config->layer_count);
    for (uint32_t i = 0; i < count; i++) {
        work->progress = (struct progress){STAGE_UNPACKING, .layer = i + 1, .layer_count = count};
        work_advance(work, 0);
        if (apply_layer(work, parts->layers[i], config->diff_ids[i], tree, err) < 0)
            return error_wrap(err, "layer %u", i + 1);
    }
    return 0;
}

static int add_bare_config(struct work *work, struct span tar, struct span *ret, struct error *err)
{
    char sha256[DIGEST_SIZE];
    if (work_hash(work, tar, sha256, err) < 0)
        return err->code;
    AUTO_BUF struct buf text = {0};
    config_format_bare(sha256, &text);
    return work_extend(work, text.length, ret, err)
               ?: work_write(work, work->fd, ret->offset, text.data, text.length, err);
}

/* Any archive is first read as a root filesystem. If it turns out to hold an image, this returns 1
 * and starts afresh, with the image's parts. */
static int open_archive(struct work *work, struct tree *tree, struct parts *ret, struct error *err)
{
    struct span tar;
    work->progress = (struct progress){.stage = STAGE_READING};
    if (work_decompress(work, (struct span){0, work->size_bytes}, &tar, err) < 0 ||
        layer_apply(work, tar, tree, err) < 0)
        return error_wrap(err, "the archive");
    if (tree->entry_count == 0)
        return error_set(err, ERR_INVALID, "the archive is empty");

    int result = bundle_open(work, tree, ret, err);
    if (result == 0 && work->order->name[0])
        return error_set(err, ERR_INVALID,
                         "the archive is a root filesystem, so it has no image \"%.100s\"",
                         work->order->name);
    if (result == 0)
        return add_bare_config(work, tar, &ret->config, err);
    tree_free(tree);
    *tree = tree_new(work->order->max_entries);
    work->unpacked_bytes = 0;
    return result;
}

/* What a container's runtime, and a check of the filesystem, expect to be there. */
static int complete(struct tree *tree, const char *workdir, struct error *err)
{
    tree->max_entries = UINT64_MAX;
    if (tree_make_directory(tree, workdir, 0755, err) < 0)
        return error_wrap(err, "the image's WorkingDir \"%.200s\"", workdir);
    struct error ignored;
    tree_make_directory(tree, "lost+found", 0700, &ignored);
    return 0;
}

int unpack_run(struct work *work, int disk_fd, struct report *report, struct error *err)
{
    AUTO_TREE struct tree tree = tree_new(work->order->max_entries);
    struct parts parts = work->order->parts;
    int has_layers = work->order->is_archive ? open_archive(work, &tree, &parts, err) : 1;
    AUTO(config_free) struct config config = {0};
    if (has_layers < 0 || read_config(work, parts.config, &config, err) < 0 ||
        (has_layers && apply_layers(work, &parts, &config, &tree, err) < 0) ||
        complete(&tree, config.image->workdir, err) < 0)
        return error_failure(err->code);
    report->config = parts.config;
    return ext4_write(work, &tree, config.image->digest, disk_fd, &report->file_count, err);
}
