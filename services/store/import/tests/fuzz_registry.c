/* The input is tried as each thing that a user, an operator or a registry writes. */
#include "image/oci.h"
#include "import/reference.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

static int fetch(void *text, UNUSED const struct descriptor *descriptor, struct buf *out,
                 UNUSED struct error *err)
{
    buf_puts(out, text);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf text = {0};
    buf_append(&text, data, size);
    struct error err;

    struct reference reference, again;
    if (reference_parse(buf_text(&text), "hub.example.test/library", &reference, &err) == 0) {
        assert(!strpbrk(reference.registry, "/@?#% \\") && !strstr(reference.repository, "/."));
        AUTO_FREE char *whole = xasprintf("%s/%s", reference.registry, reference.repository);
        assert(strlen(whole) > 511 || reference_parse(whole, "", &again, &err) == 0);
    }

    AUTO_FREE char *mirror = registry_list_find(buf_text(&text), "hub.example.test");
    if (mirror && registry_list_is_valid(buf_text(&text), true))
        assert(registry_is_valid(mirror));

    AUTO(challenge_free) struct challenge challenge = {0};
    challenge_parse(buf_text(&text), &challenge);

    static struct manifest manifest;
    if (oci_find_manifest(&text, size % 2 ? "" : "a", fetch, "{}", &manifest, &err) == 0)
        assert(digest_is_valid(manifest.config.sha256) && manifest.layer_count <= OCI_LAYERS_MAX);

    AUTO(config_free) struct config config = {0};
    if (config_parse(&text, &config, &err) == 0) {
        assert(digest_is_valid(config.image->digest));
        for (size_t i = 0; i < config.image->n_env; i++)
            assert(strchr(config.image->env[i], '=') > config.image->env[i]);
    }
    return 0;
}
