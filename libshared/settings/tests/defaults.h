/* Gives a fuzzer the default settings. Without them every limit is 0, and refuses every input. */
#pragma once

#include "settings/settings.h"

static inline void use_default_settings(void)
{
    static bool is_loaded;
    struct error err;
    if (!is_loaded && settings_load(0, &err) < 0)
        abort();
    is_loaded = true;
}
