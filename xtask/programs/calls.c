/* calls [SECONDS]: times calls of a function that saves a register and does next to nothing. With 0, it only waits. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CALLS = 50000 };

__attribute__((noipa)) long step(long value) { return value + 1; }

__attribute__((noipa)) long work(long value) { return step(value) + value; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int count, char **arguments) {
    double start = now(), length = count > 1 ? atof(arguments[1]) * 1e6 : 5e5;
    long calls = 0;
    if (!length) pause();
    while (now() - start < length)
        for (long last = calls + CALLS; calls < last; calls++) work(calls);
    printf("microseconds per call: %f\n", (now() - start) / calls);
}
