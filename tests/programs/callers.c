/* Functions that get hot from one call site, and are then reached in another way; one never is. */
#include "own.h"

#define HOT(name)                                                                                                      \
    static TRACED void name(int p) {                                                                                   \
        t_leaf(ENTER(p));                                                                                              \
        __asm__ volatile("xor %%eax, %%eax" ::: "eax");                                                                \
    }

TRACED void t_leaf(int p) { ENTER(p); RETURN; }

HOT(t_alone)
HOT(t_called)
HOT(t_in_table)
HOT(t_passed)
HOT(t_jumped_to)

static TRACED void jump(int p) { t_jumped_to(p); }

static void (*volatile table[])(int) = {t_in_table};

/* Its frame lies deeper, so it would seem to be within a call whose end was missed. */
static TRACED void roomy(int p) {
    volatile char room[4096] = {0};
    t_leaf(p + room[0]);
    RETURN;
}

int main(void) {
    for (int round = 0; round < 4000; round++) {
        t_alone(ROOT), t_called(ROOT), t_in_table(ROOT), t_passed(ROOT), t_jumped_to(ROOT);
        if (round % 100 == 0) usleep(10000);
    }
    void (*volatile passed)(int) = t_passed;
    t_called(ROOT), roomy(ROOT);
    table[0](ROOT), roomy(ROOT);
    passed(ROOT), roomy(ROOT);
    jump(ROOT), roomy(ROOT);
}
