/* Fibers that take turns, and one that moves to another thread. Each has a call path of its own. */
#include "own.h"

#include <pthread.h>
#include <ucontext.h>

enum { FIBERS = 3, TURNS = 200 };
static ucontext_t scheduler, fibers[FIBERS];

TRACED void t_leaf(int p) { ENTER(p); RETURN; }

TRACED void t_yield(int p, int self) {
    ENTER(p);
    swapcontext(&fibers[self], &scheduler);
    t_leaf(p);
    RETURN;
}

TRACED void t_fiber(int self) {
    int p = ROOT;
    ENTER(p);
    for (int turn = 0; turn < TURNS; turn++) t_yield(p, self);
    RETURN;
}

TRACED void t_schedule(int p, int turns) {
    ENTER(p);
    for (int turn = 0; turn < turns * FIBERS; turn++) {
        swapcontext(&scheduler, &fibers[turn % FIBERS]);
        t_leaf(p);
    }
    RETURN;
}

static void *elsewhere(void *unused) {
    t_schedule(ROOT, TURNS / 2 + 1);
    return unused;
}

int main(void) {
    for (int index = 0; index < FIBERS; index++) {
        getcontext(&fibers[index]);
        fibers[index].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        fibers[index].uc_link = &scheduler;
        makecontext(&fibers[index], (void (*)(void))t_fiber, 1, index);
    }
    t_schedule(ROOT, TURNS / 2);
    pthread_t thread;
    pthread_create(&thread, 0, elsewhere, 0);
    return pthread_join(thread, 0);
}
