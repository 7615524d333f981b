/* The input is pairs of bytes: what a client does, or a receipt from a guest that may lie. */
#include "core/input.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {0};
    uint64_t added = 0;
    for (size_t at = 0; at + 2 <= size; at += 2) {
        uint8_t choice = data[at] % 6, number = data[at + 1];
        Guest__TerminalReply receipt = GUEST__TERMINAL_REPLY__INIT;
        receipt.input_bytes = input.agent_bytes + (uint64_t)(int8_t)number;
        receipt.signals = data[at] >> 5;
        receipt.input_closed = data[at] & 16;
        Guest__Input message;
        if (choice == 0) {
            input_add(&input, data, MIN(number, size));
            added += MIN(number, size);
        } else if (choice == 1 && input_has_room(&input)) {
            input_signal(&input, 1);
        } else if (choice == 2 && input_next(&input, &message)) {
            assert(message.data.len <= input_unconfirmed_bytes(&input));
        } else if (choice == 3) {
            input_confirm(&input, &receipt);
        } else if (choice == 4) {
            input_resume(&input, &receipt, number & 1);
        } else if (choice == 5) {
            input_end(&input);
        }
        assert(input.bytes_confirmed + input_unconfirmed_bytes(&input) <= added);
    }
    input_free(&input);
    return 0;
}
