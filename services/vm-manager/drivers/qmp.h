/* QEMU's machine protocol: one JSON object a line. Every call yields. */
#pragma once

#include "base/buf.h"
#include "json/json.h"

struct qmp {
    int fd; /* owned */
    int64_t deadline;
    struct buf input;
    bool resumed; /* the RESUME event has come */
};

void qmp_close(struct qmp *qmp);

/* The first exchange on a connection. */
int qmp_greet(struct qmp *qmp, struct error *err);
/* `arguments` is a JSON object's text, or NULL. */
int qmp_execute(struct qmp *qmp, const char *command, const char *arguments, struct error *err);
int qmp_wait_resumed(struct qmp *qmp, struct error *err);
