/* It follows xterm's private modes: ESC [ ? NUMBER ; ... then h to set them or l to reset them. */
#include "verbs/screen.h"

#include "base/mem.h"

#include <string.h>

#define ESC "\033"
#define NUMBER_MAX 100000
#define USUALLY_OFF(number)               \
    {                                     \
        number, 'h', ESC "[?" #number "l" \
    }
#define USUALLY_ON(number)                \
    {                                     \
        number, 'l', ESC "[?" #number "h" \
    }

enum {
    IN_TEXT,
    AFTER_ESC,
    AFTER_BRACKET,
    IN_NUMBERS
};

static const struct {
    unsigned number;
    char changed_by;
    const char *undo;
} modes[] = {
    /* The alternate screen. */
    USUALLY_OFF(1049), USUALLY_OFF(1047), USUALLY_OFF(47),
    /* Reports of the mouse and the focus. */
    USUALLY_OFF(1000), USUALLY_OFF(1002), USUALLY_OFF(1003), USUALLY_OFF(1004), USUALLY_OFF(1006),
    USUALLY_OFF(2004), /* bracketed paste */
    USUALLY_OFF(1),    /* application cursor keys */
    USUALLY_ON(7),     /* wrapping */
    USUALLY_ON(25),    /* the cursor */
};

static void take_parameter(struct screen *screen, char c)
{
    if (c >= '0' && c <= '9') {
        screen->number = MIN(screen->number * 10 + (unsigned)(c - '0'), NUMBER_MAX);
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(modes); i++) {
        uint32_t bit = UINT32_C(1) << i;
        if (modes[i].number == screen->number)
            screen->named |= bit;
        if ((c == 'h' || c == 'l') && (screen->named & bit))
            screen->changed =
                c == modes[i].changed_by ? screen->changed | bit : screen->changed & ~bit;
    }
    screen->number = 0;
    if (c != ';')
        screen->state = IN_TEXT;
}

void screen_watch(struct screen *screen, const char *output, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char c = output[i];
        if (c == *ESC)
            *screen = (struct screen){.changed = screen->changed, .state = AFTER_ESC};
        else if (screen->state == AFTER_ESC)
            screen->state = c == '[' ? AFTER_BRACKET : IN_TEXT;
        else if (screen->state == AFTER_BRACKET)
            screen->state = c == '?' ? IN_NUMBERS : IN_TEXT;
        else if (screen->state == IN_NUMBERS)
            take_parameter(screen, c);
    }
}

size_t screen_reset(const struct screen *screen, char out[SCREEN_RESET_MAX_BYTES])
{
    char *end = out;
    for (size_t i = 0; i < ARRAY_LEN(modes); i++)
        if (screen->changed & (UINT32_C(1) << i))
            end = stpcpy(end, modes[i].undo);
    /* A program that was cut off may also have left colours, and the keypad's mode. */
    if (screen->changed)
        end = stpcpy(end, ESC "[m" ESC ">");
    return (size_t)(end - out);
}
