#include "core/template_name.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

#define ALPHABET TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-"

bool template_name_is_valid(const char *name)
{
    return text_is_made_of(name, ALPHABET, 255) && !text_equal(name, ".") &&
           !text_equal(name, "..");
}

bool template_tag_is_valid(const char *tag)
{
    return text_is_made_of(tag, ALPHABET, 128) && !strchr(".-", *tag);
}

bool template_digest_is_valid(const char *prefix)
{
    return text_is_made_of(prefix, TEXT_HEX, 64) && strlen(prefix) >= 12;
}

bool template_reference_is_valid(const char *reference)
{
    const char *rest = reference + strcspn(reference, ":@");
    AUTO_FREE char *name = xstrndup(reference, (size_t)(rest - reference));
    const char *tag = text_after(rest, ":"), *digest = text_after(rest, "@sha256:");
    return template_name_is_valid(name) && (!*rest || (tag && template_tag_is_valid(tag)) ||
                                            (digest && template_digest_is_valid(digest)));
}
