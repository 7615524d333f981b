/* Lower case, for names that are compared without regard to it. */
#pragma once

/* Changes ASCII letters only, in place. Returns the text. */
static inline char *text_lower(char *text)
{
    for (char *at = text; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    return text;
}
