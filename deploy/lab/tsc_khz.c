/* Prints the rate of this machine's time-stamp counter, which an emulated CPU shares. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct sample {
    uint64_t ticks;
    double ms;
};

/* Of several tries, the one that was interrupted least. */
static struct sample take_sample(void)
{
    struct sample best = {0};
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC_RAW, &now);
        uint64_t duration = __rdtsc() - before;
        if (duration < shortest) {
            shortest = duration;
            best = (struct sample){before, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6};
        }
    }
    return best;
}

int main(void)
{
    struct sample start = take_sample();
    usleep(50000);
    struct sample end = take_sample();
    printf("%.0f\n", (double)(end.ticks - start.ticks) / (end.ms - start.ms));
    return 0;
}
