#include "certificates.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO(certificates_free) struct certificates list = {0};
    certificates_parse(text, &list);

    AUTO_BUF struct buf again = {0};
    for (size_t i = 0; i < list.count; i++) {
        assert(list.items[i].start >= (i ? list.items[i - 1].end : 0) && list.items[i].end <= size);
        buf_puts(&again, "-----BEGIN CERTIFICATE-----");
        certificate_write_base64(&list.items[i], &again);
        buf_puts(&again, "-----END CERTIFICATE-----");
    }
    AUTO(certificates_free) struct certificates reread = {0};
    certificates_parse(buf_text(&again), &reread);
    assert(reread.count == list.count);
    for (size_t i = 0; i < list.count; i++)
        assert(certificates_hold(&reread, &list.items[i]));
    certificates_write_pkcs12(&list, &again);
    return 0;
}
