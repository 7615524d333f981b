/* Cuts a Dockerfile into instructions. It deals with the BOM, CRLF, directives, comments, continued
 * lines and here-documents, and knows nothing of what an instruction means. */
#pragma once

#include "base/buf.h"
#include "json/json.h"

struct lines {
    char escape;
    char *text, *rest;
    int number; /* of the last line that was taken */
};

struct instruction {
    int line;
    char keyword[16]; /* in upper case */
    struct buf text;  /* all of it, without its here-documents */
    const char *rest; /* in `text`: what follows the keyword */
    /* In order: {"word": as it was written, "name", "expands", "text", "raw"}. The last has the
     * tabs that <<- strips from "text", and the closing line. */
    json_t *documents;
};

/* The text must be UTF-8. Call lines_close() whatever the result. */
int lines_open(struct lines *lines, const char *text, struct error *err);
void lines_close(struct lines *lines);

/* Returns 1, or 0 at the end. *ret must be zeroed, and needs instruction_free() whatever the
 * result; its line is set even after a failure. */
int lines_next(struct lines *lines, struct instruction *ret, struct error *err);
void instruction_free(struct instruction *instruction);
