#include "base/buf.h"
#include "base/text.h"
#include "policy/host.h"

#include <arpa/inet.h>
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct ip ip, ip_again;
    char name[NAME_SIZE], again[NAME_SIZE];
    if (name_canonicalize((const char *)data, size, name, &err) == 0) {
        assert(text_is_made_of(name, TEXT_LOWER TEXT_DIGITS "-_.", NAME_SIZE - 1));
        assert(!inet_aton(name, &(struct in_addr){0}) && !ip_parse(name, &ip));
        assert(name_canonicalize(name, strlen(name), again, &err) == 0 && text_equal(name, again));
    }

    AUTO_BUF struct buf text = {0};
    buf_append(&text, data, size);
    if (ip_parse(buf_text(&text), &ip)) {
        ip_format(&ip, again);
        assert(ip_parse(again, &ip_again) && memcmp(&ip, &ip_again, sizeof(ip)) == 0);
        ip_again = ip_unwrap(&ip);
        assert(ip_classify(&ip) == ip_classify(&ip_again));
    }
    return 0;
}
