/* Threads by the thousand that return, exit or are cancelled within a call, after the main thread has left. */
#include "own.h"

#include <pthread.h>

static volatile int is_waiting;

TRACED void t_leaf(int p) { ENTER(p); RETURN; }

TRACED void t_end(int p, long how) {
    ENTER(p);
    if (how == 1) pthread_exit(0);
    for (is_waiting = how == 2; how == 2;) pause();
    RETURN;
}

static void clean(void *path) {
    t_leaf((long)path);
    RETURN;
}

TRACED void *t_thread(void *how) {
    int p = ROOT;
    ENTER(p);
    pthread_cleanup_push(clean, (void *)(long)p);
    t_end(p, (long)how);
    pthread_cleanup_pop(1);
    return 0;
}

static void *manage(void *first) {
    pthread_join((pthread_t)first, 0);
    gate("start");
    for (long round = 0, rounds = atol(getenv("THREADS") ?: "60"); round < rounds; round++) {
        pthread_t thread;
        is_waiting = 0;
        pthread_create(&thread, 0, t_thread, (void *)(round % 3));
        while (round % 3 == 2 && !is_waiting) usleep(20);
        if (round % 3 == 2) pthread_cancel(thread);
        pthread_join(thread, 0);
    }
    return 0;
}

int main(void) {
    pthread_t manager;
    pthread_create(&manager, 0, manage, (void *)pthread_self());
    pthread_exit(0);
}
