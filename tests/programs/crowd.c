/* Threads that call without a break, and as many that keep waking up and so preempt them, also within a probe. */
#include "own.h"

#include <pthread.h>

enum { THREADS = 8, CALLS = 10000, NAPS = 1000 };

TRACED void t_busy(void) { RETURN; }

TRACED void t_woken(void) { RETURN; }

static void *work(void *is_busy) {
    for (int call = 0; is_busy && call < CALLS; call++) t_busy();
    for (int nap = 0; !is_busy && nap < NAPS; nap++) usleep(1), t_woken();
    return 0;
}

int main(void) {
    pthread_t threads[THREADS];
    for (long index = 0; index < THREADS; index++) pthread_create(&threads[index], 0, work, (void *)(index % 2));
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], 0);
}
