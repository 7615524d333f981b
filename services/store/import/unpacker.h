/* The store's end of spaceport-unpack (image/order.h). */
#pragma once

#include "task.h"

#include "image/order.h"

/* Call it while the store can still start programs. */
int unpacker_start(struct error *err);
/* Waits for its end. Harmless without a start. */
void unpacker_stop(void);

/* Gets each report but the last. A failure ends the unpacking. */
typedef int unpacker_watch(void *arg, const struct progress *progress, struct error *err);

/* Has one order carried out, and gives the last report. Blocks. */
int unpacker_run(struct task *task, const struct order *order, int work_fd, int disk_fd,
                 unpacker_watch *watch, void *arg, struct report *ret, struct error *err);
