/* Tells a protocol from the first bytes that a client sends.
 *
 * What is called neither TLS nor HTTP goes unchecked, so this errs towards them: it takes for TLS
 * or HTTP whatever a lenient server might, and leaves it to the strict parsers to refuse. */
#pragma once

#include "base/mem.h"

#define SNIFF_BYTES_MAX KIB(32) /* always enough for an answer */

enum speech {
    SPEECH_UNSURE, /* any other answer stands, whatever bytes follow */
    SPEECH_TLS,
    SPEECH_HTTP1,
    SPEECH_HTTP2,
    SPEECH_OTHER,
};

enum speech sniff(const char *data, size_t length);
