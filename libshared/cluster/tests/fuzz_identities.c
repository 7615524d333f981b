/* What a stranger can send: a name, a join token, and a chain of certificates. */
#include "base/text.h"
#include "cluster/token.h"
#include "crypto/base64.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_token(const char *text)
{
    struct error err;
    AUTO_MESSAGE Certificates__Claims *claims = NULL;
    AUTO_BUF struct buf roots = {0};
    if (join_token_read(text, NULL, &claims, &err) == 0)
        join_token_roots(claims, &roots, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct peer peer;
    if (peer_parse(text, &peer)) {
        char name[PEER_NAME_SIZE];
        peer_format(&peer, name);
        assert(text_equal(name, text));
    }

    AUTO_BUF struct buf token = {0};
    buf_puts(&token, "spj1.");
    base64url_encode(&token, data, size);
    read_token(token.data);
    read_token(text);

    struct error err;
    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    if (pem_read_certificates(text, &chain, &err) == 0)
        keyset_identify(chain, chain, &peer, &err);
    return 0;
}
