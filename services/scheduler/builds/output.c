#include "output.h"

#include "base/text.h"

#define ESCAPE 0x1b

static void end_line(struct output *output, output_fn *emit, void *arg)
{
    output->line[output->length] = '\0';
    text_sanitize(output->line);
    emit(output->line, arg);
    output->length = 0;
    output->state = OUTPUT_TEXT;
}

static void add_character(struct output *output, unsigned char c, output_fn *emit, void *arg)
{
    bool is_within_character = (c & 0xc0) == 0x80;
    if (output->length >= OUTPUT_LINE_MAX_BYTES + (is_within_character ? 3 : 0))
        end_line(output, emit, arg);
    output->line[output->length++] = (char)(c == '\t' ? ' ' : c ?: '?');
}

void output_add(struct output *output, const void *data, size_t length, output_fn *emit, void *arg)
{
    for (const unsigned char *at = data; length > 0; at++, length--) {
        if (*at == '\n') {
            end_line(output, emit, arg);
        } else if (*at == '\r') {
            output->state = OUTPUT_RETURNED;
        } else if (output->state == OUTPUT_ESCAPED) {
            output->state = *at == '[' ? OUTPUT_SEQUENCE : OUTPUT_TEXT;
        } else if (output->state == OUTPUT_SEQUENCE) {
            output->state = *at >= '@' ? OUTPUT_TEXT : OUTPUT_SEQUENCE;
        } else {
            if (output->state == OUTPUT_RETURNED)
                output->length = 0;
            output->state = *at == ESCAPE ? OUTPUT_ESCAPED : OUTPUT_TEXT;
            if (*at != ESCAPE)
                add_character(output, *at, emit, arg);
        }
    }
}

void output_end(struct output *output, output_fn *emit, void *arg)
{
    if (output->length > 0)
        end_line(output, emit, arg);
    output->state = OUTPUT_TEXT;
}
