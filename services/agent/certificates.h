/* X.509 certificates as opaque bytes, in the formats that trust stores want. */
#pragma once

#include "base/buf.h"

struct certificate {
    struct buf der;
    /* Where its block is in the text that it was read from, with the end of its last line. */
    size_t start, end;
};

/* Zeroed is empty. */
struct certificates {
    struct certificate *items;
    size_t count;
};

/* Adds each PEM block that holds one DER sequence, and skips all else. */
void certificates_parse(const char *text, struct certificates *list);
void certificates_free(struct certificates *list);
bool certificates_hold(const struct certificates *list, const struct certificate *certificate);

/* These append to *out. */
void certificate_write_base64(const struct certificate *certificate, struct buf *out);
/* A PKCS #12 store of certificates that Java trusts. It opens with any password, or none. */
void certificates_write_pkcs12(const struct certificates *list, struct buf *out);
