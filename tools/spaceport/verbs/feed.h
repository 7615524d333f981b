/* A sandbox's events, which the API offers both as a list and as a stream. */
#pragma once

#include "client/client.h"
#include "verbs/args.h"

struct feed {
    const char *suffix; /* of the sandbox's path */
    /* Appends the event as a line for people, without its end. */
    void (*describe)(const json_t *event, struct buf *line);
    /* NULL wants all of them. */
    bool (*wants)(const json_t *event);
};

/* Prints the events of the first operand, oldest first and one a line, as JSON with --json. With
 * --follow it goes on until the sandbox is deleted, and resumes a dropped stream where it was. */
int feed_print(struct client *client, const struct args *args, const struct feed *feed,
               struct error *err);
