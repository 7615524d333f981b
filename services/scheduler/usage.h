/* Samples what sandboxes with a deadline use, since E2B's clients ask for its history. */
#pragma once

void usage_start(void);
