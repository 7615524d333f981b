#include "image/oci.h"

#include "base/text.h"
#include "crypto/sha256.h"

#include <inttypes.h>
#include <string.h>

#define ITEMS_MAX 200000
#define NESTING_MAX 4
#define OFFERS_MAX_BYTES 250

int oci_parse(const struct buf *text, const char *what, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *value = NULL;
    if (json_parse_at_most(buf_text(text), text->length, ITEMS_MAX, &value, err) < 0)
        return error_set(err, ERR_INVALID, "the image's %s is malformed: %s", what, err->message);
    if (!json_is_object(value) && !json_is_array(value))
        return error_set(err, ERR_INVALID, "the image's %s is no JSON object", what);
    *ret = take(&value);
    return 0;
}

int oci_verify(const struct descriptor *wanted, uint64_t size_bytes, const char *sha256,
               struct error *err)
{
    if (size_bytes != wanted->size_bytes)
        return error_set(err, ERR_INVALID, "sha256:%s has %" PRIu64 " bytes in place of %" PRIu64,
                         wanted->sha256, size_bytes, wanted->size_bytes);
    if (!text_equal(sha256, wanted->sha256))
        return error_set(err, ERR_INVALID, "sha256:%s does not match its digest", wanted->sha256);
    return 0;
}

int oci_load(oci_fetch *fetch, void *arg, const struct descriptor *descriptor, struct buf *out,
             struct error *err)
{
    if (descriptor->size_bytes > OCI_DOCUMENT_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the document sha256:%s is over %zu MiB",
                         descriptor->sha256, OCI_DOCUMENT_MAX_BYTES >> 20);
    if (fetch(arg, descriptor, out, err) < 0)
        return error_failure(err->code);
    char sha256[DIGEST_SIZE];
    sha256_hex(buf_text(out), out->length, sha256);
    return oci_verify(descriptor, out->length, sha256, err);
}

static int read_descriptor(const json_t *input, struct descriptor *ret, struct error *err)
{
    const char *digest = json_get_text(input, "digest") ?: "";
    const char *hex = text_after(digest, "sha256:");
    const json_t *size = json_object_get(input, "size");
    if (!hex || !digest_is_valid(hex))
        return error_set(err, ERR_INVALID, "the image has a digest that is no SHA-256: \"%.80s\"",
                         digest);
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return error_set(err, ERR_INVALID, "the image gives no size for %s", digest);
    text_copy(ret->sha256, sizeof(ret->sha256), hex);
    ret->size_bytes = (uint64_t)json_integer_value(size);
    return 0;
}

static bool ends_with(const char *text, char separator, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length > end_length && text[length - end_length - 1] == separator &&
           text_equal(text + length - end_length, end);
}

bool oci_name_fits(const char *given, const char *wanted)
{
    AUTO_FREE char *latest = xasprintf("%s:latest", wanted);
    return given && (text_equal(given, wanted) || ends_with(given, '/', wanted) ||
                     ends_with(given, ':', wanted) || text_equal(given, latest) ||
                     ends_with(given, '/', latest));
}

static const char *name_of(const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "annotations");
    return json_get_text(notes, "io.containerd.image.name")
               ?: json_get_text(notes, "org.opencontainers.image.ref.name");
}

/* 0 if the entry cannot run here. Every guest has the plain instruction set. */
static int rank_platform(const json_t *entry)
{
    const json_t *platform = json_object_get(entry, "platform");
    if (!json_is_object(platform))
        return 1;
    if (!text_equal(json_get_text(platform, "os") ?: "", "linux") ||
        !text_equal(json_get_text(platform, "architecture") ?: "", "amd64"))
        return 0;
    const char *variant = json_get_text(platform, "variant") ?: "";
    return !*variant || text_equal(variant, "v1") ? 3 : 2;
}

static void offer(struct buf *offers, const char *first, const char *second)
{
    if (offers->length < OFFERS_MAX_BYTES)
        buf_printf(offers, "%s%.80s%s%.20s", offers->length ? ", " : "", first ?: "?",
                   second ? "/" : "", second ?: "");
}

static int choose(const json_t *entries, const char *name, struct descriptor *ret,
                  struct error *err)
{
    AUTO_BUF struct buf names = {0}, platforms = {0};
    const json_t *best = NULL, *entry;
    bool is_ambiguous = false;
    size_t i;
    json_array_foreach(entries, i, entry) {
        offer(&names, name_of(entry) ?: json_get_text(entry, "digest"), NULL);
        const char *digest = json_get_text(entry, "digest") ?: "";
        if (*name && !oci_name_fits(name_of(entry), name) && !text_equal(digest, name))
            continue;
        const json_t *platform = json_object_get(entry, "platform");
        offer(&platforms, json_get_text(platform, "os"), json_get_text(platform, "architecture"));
        if (rank_platform(entry) == 0)
            continue;
        if (best && !text_equal(name_of(best) ?: "", name_of(entry) ?: ""))
            is_ambiguous |= !text_equal(json_get_text(best, "digest") ?: "", digest);
        if (!best || rank_platform(entry) > rank_platform(best))
            best = entry;
    }
    if (is_ambiguous)
        return error_set(err, ERR_INVALID, "there are several images, so name one of: %s",
                         buf_text(&names));
    if (best)
        return read_descriptor(best, ret, err);
    if (platforms.length > 0)
        return error_set(err, ERR_UNSUPPORTED, "the image is not offered for linux/amd64, only %s",
                         buf_text(&platforms));
    if (names.length > 0)
        return error_set(err, ERR_INVALID, "there is no image \"%.100s\", only %s", name,
                         buf_text(&names));
    return error_set(err, ERR_INVALID, "the image's index is empty");
}

static int read_manifest(const json_t *input, struct manifest *ret, struct error *err)
{
    if (json_object_get(input, "fsLayers"))
        return error_set(err, ERR_UNSUPPORTED,
                         "the image has a manifest of schema 1: push it again with a current tool");
    const json_t *config = json_object_get(input, "config");
    const json_t *layers = json_object_get(input, "layers");
    if (!json_is_object(config) || !(json_is_array(layers) || json_is_null(layers)))
        return error_set(err, ERR_INVALID, "the image's manifest has no config or no layers");
    const char *type = json_get_text(config, "mediaType") ?: "";
    if (*type && !text_equal(type, "application/vnd.oci.image.config.v1+json") &&
        !text_equal(type, "application/vnd.docker.container.image.v1+json"))
        return error_set(err, ERR_UNSUPPORTED, "this is no container image, but a \"%.100s\"",
                         type);
    if (json_array_size(layers) > OCI_LAYERS_MAX)
        return error_set(err, ERR_INVALID, "the image has over %d layers", OCI_LAYERS_MAX);

    const json_t *layer;
    json_array_foreach(layers, ret->layer_count, layer) {
        type = json_get_text(layer, "mediaType") ?: ".tar";
        if (!strstr(type, ".tar") || strstr(type, "+encrypted"))
            return error_set(err, ERR_UNSUPPORTED, "a layer of the type \"%.100s\" cannot be read",
                             type);
        if (read_descriptor(layer, &ret->layers[ret->layer_count], err) < 0)
            return err->code;
    }
    return read_descriptor(config, &ret->config, err);
}

int oci_find_manifest(const struct buf *document, const char *name, oci_fetch *fetch, void *arg,
                      struct manifest *ret, struct error *err)
{
    AUTO_BUF struct buf next = {0};
    ret->self = (struct descriptor){0};
    for (int depth = 0; depth <= NESTING_MAX; depth++) {
        AUTO_JSON json_t *input = NULL;
        if (oci_parse(depth ? &next : document, "manifest", &input, err) < 0)
            return err->code;
        const json_t *entries = json_object_get(input, "manifests");
        if (!entries)
            return read_manifest(input, ret, err);
        buf_clear(&next);
        if (choose(entries, depth ? "" : name, &ret->self, err) < 0 ||
            oci_load(fetch, arg, &ret->self, &next, err) < 0)
            return err->code;
    }
    return error_set(err, ERR_INVALID, "the image's indexes are nested over %d deep", NESTING_MAX);
}
