/* Between the loop's own files. */
#pragma once

/* Ends the pool's threads. No work may be in flight. */
void offload_shutdown(void);
