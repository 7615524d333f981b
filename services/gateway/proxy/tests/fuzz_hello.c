/* An answer about the first bytes of a connection must stand when more arrive. */
#include "proxy/hello.h"
#include "proxy/sniff.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hello whole, part;
    struct error err;
    int result = hello_parse(data, size, &whole, &err);
    enum speech speech = sniff((const char *)data, size);
    if (result == 1) {
        char name[NAME_SIZE];
        assert(speech == SPEECH_TLS);
        assert(!whole.name[0] ||
               (name_canonicalize(whole.name, strlen(whole.name), name, &err) == 0 &&
                strcmp(name, whole.name) == 0));
        hello_offers(&whole, "h2");
    }
    for (size_t length = 0; length < size; length += 1 + length / 3) {
        int early = hello_parse(data, length, &part, &err);
        assert(early == 0 || early == result);
        assert(early != 1 || strcmp(part.name, whole.name) == 0);
        enum speech guess = sniff((const char *)data, length);
        assert(guess == SPEECH_UNSURE || guess == speech);
    }
    return 0;
}
