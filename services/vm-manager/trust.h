/* The CAs that guests must trust. The broker is asked in the background, so that no call to a guest
 * waits for it or fails with it. */
#pragma once

void trust_start(void);
void trust_stop(void);

/* The latest that the broker gave, as PEM, or "" before its first answer. Valid until the caller
 * yields. */
const char *trust_authorities(void);
