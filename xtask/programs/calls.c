/* Times calls of a function that saves a register and does next to nothing. */
#include <stdio.h>
#include <time.h>

enum { CALLS = 50000 };

__attribute__((noipa)) long step(long value) { return value + 1; }

__attribute__((noipa)) long work(long value) { return step(value) + value; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(void) {
    double start = now();
    long calls = 0;
    while (now() - start < 5e5)
        for (long last = calls + CALLS; calls < last; calls++) work(calls);
    printf("microseconds per call: %f\n", (now() - start) / calls);
}
