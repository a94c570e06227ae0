/* usage THREADS: threads that start late, fault, spin, sleep and move between CPUs. Prints "own REGION FIELD VALUE" for
 * what getrusage has counted within each region. */
#include "own.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <time.h>
#include <x86intrin.h>

enum { PAGES = 2000, PAGE = 4096 };

static long nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

TRACED void t_touch(void) {
    char *memory = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (int page = 0; page < PAGES; page++) memory[page * PAGE] = 1;
}

TRACED void t_spin(void) {
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    for (int turn = 0; turn < 8; turn++) {
        CPU_ZERO(&one);
        CPU_SET(turn % 2, &one);
        sched_setaffinity(0, sizeof one, &one);
        for (long start = nanoseconds(CLOCK_THREAD_CPUTIME_ID); nanoseconds(CLOCK_THREAD_CPUTIME_ID) < start + 5000000;)
            for (volatile int step = 0; step < 20000; step++) {}
    }
    sched_setaffinity(0, sizeof all, &all);
}

TRACED void t_nap(void) {
    for (int nap = 0; nap < 50; nap++) usleep(200);
}

TRACED void t_recurse(int depth) {
    if (depth) t_recurse(depth - 1);
    else t_touch();
    RETURN;
}

static void recurse(void) { t_recurse(3); }

static void measure(const char *name, void (*region)(void)) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    long time = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    region();
    time = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - time;
    getrusage(RUSAGE_THREAD, &after);
    printf("own %s ru_minflt %ld\nown %s ru_nvcsw %ld\nown %s ru_nivcsw %ld\nown %s cpu %ld\n", name, after.ru_minflt - before.ru_minflt,
           name, after.ru_nvcsw - before.ru_nvcsw, name, after.ru_nivcsw - before.ru_nivcsw, name, time);
}

static void *work(void *unused) {
    measure("t_recurse", recurse), measure("t_spin", t_spin), measure("t_nap", t_nap);
    return unused;
}

TRACED void t_run(int count) {
    pthread_t threads[count];
    gate("start");
    for (int index = 1; index < count; index++) pthread_create(threads + index, 0, work, 0);
    work(0);
    for (int index = 1; index < count; index++) pthread_join(threads[index], 0);
    /* Hits no probe for as long as it is watched. */
    while (getenv("SPIN") && access("end", F_OK)) {}
}

int main(int count, char **arguments) {
    long start = nanoseconds(CLOCK_MONOTONIC), ticks = __rdtsc();
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    t_run(atoi(arguments[1]));
    getrusage(RUSAGE_SELF, &after);
    printf("own t_run ru_maxrss %ld\n", after.ru_maxrss - before.ru_maxrss);
    printf("own main ticks_per_us %lld\n", (__rdtsc() - ticks) * 1000 / (nanoseconds(CLOCK_MONOTONIC) - start));
}
