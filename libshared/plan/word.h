/* The words of a Dockerfile: quotes, an escape character, $NAME, ${NAME}, and ${NAME:-word} with
 * -, + or ?, with or without the colon. What a variable holds is never split or read again. */
#pragma once

#include "base/buf.h"
#include "json/json.h"

#define WORD_MAX_BYTES MIB(2)

struct word_context {
    char escape;
    /* Objects of strings, searched in this order. Either may be NULL. */
    const json_t *variables[2];
    bool is_document; /* of a here-document: quotes are text, and only \$ and \\ are escapes */
    bool only_checks; /* no variable is known yet, so ${NAME?} is no failure */
};

/* Appends the word's meaning. Fails with ERR_INVALID, ERR_UNSUPPORTED or ERR_TOO_LARGE. */
int word_expand(const struct word_context *context, const char *word, struct buf *out,
                struct error *err);

/* A new string: the word that means exactly this text. */
json_t *word_literal(const char *text, char escape);

/* The length of the word at the start of the text: up to the first blank outside quotes. */
size_t word_length(const char *text, char escape);
/* A new array of the text's words, unexpanded. */
json_t *word_split(const char *text, char escape);
