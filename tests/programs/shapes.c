/* What compilers make of functions: tail calls, clones, cold parts, IFUNCs and loops to the first instruction. */
#include "own.h"

#ifdef __OPTIMIZE__
#define TAIL(caller, self) caller
#else
#define TAIL(caller, self) self
#endif

volatile int sink;

TRACED void t_leaf(int p) { ENTER(p); RETURN; }
void (*volatile indirect)(int) = t_leaf;

/* A tail jump ends the caller. */
TRACED void t_tail(int caller, int round) {
    int self = own_enter(caller, __func__);
    round % 2 ? t_leaf(TAIL(caller, self)) : indirect(TAIL(caller, self));
}

TRACED void t_recurse(int p, int depth) {
    ENTER(p);
    if (depth > 1) t_recurse(p, depth - 1);
    RETURN;
}

TRACED void t_switch(int p, int round) {
    ENTER(p);
    switch (round % 7) {
    case 0: sink += 3; break;
    case 1: sink ^= 5; break;
    case 2: sink *= 7; break;
    case 3: sink -= 9; break;
    case 4: sink /= 2; break;
    case 5: sink |= 8; break;
    }
    t_leaf(p);
    RETURN;
}

static __attribute__((cold, noinline)) void rarely(void) { sink++; }

TRACED void t_cold(int p, int round) {
    ENTER(p);
    if (round % 5 == 0) {
        rarely();
        t_leaf(p);
        sink += round;
        return;
    }
    RETURN;
}

static __attribute__((noinline)) void t_constprop(int p, int unused_but_constant, int scale) {
    ENTER(p);
    sink += scale + unused_but_constant;
}

struct pair { int path, other; };

static __attribute__((noinline)) void t_isra(const struct pair *pair) {
    int p = pair->path;
    ENTER(p);
    RETURN;
}

#define MUCH printf("%d", sink), printf("%d", sink), printf("%d", sink), printf("%d\n", sink)
static int part_path;

/* GCC splits off all but the test, and ends the rest of this function with a jump there. */
void t_part(int round) {
    if (__builtin_expect(round % 100 != 0, 1)) return;
    t_leaf(part_path);
    MUCH, MUCH, MUCH, MUCH;
}
void never_called(int round) { t_part(round), t_part(round + sink); }
void (*volatile part)(int) = t_part;

static void first_choice(int p) { own_enter(p, "t_ifunc"), sink++; }
static void second_choice(int p) { own_enter(p, "t_ifunc"), sink--; }
static void (*choose(void))(int) { return sink ? first_choice : second_choice; }
void t_ifunc(int p) __attribute__((ifunc("choose")));

void t_loop(int rounds), t_maybe_tail(int p, int taken);
__asm__(".text\n"
        ".type t_loop, @function\nt_loop: .cfi_startproc\n dec %edi\n jnz t_loop\n ret\n.cfi_endproc\n.size t_loop, . - t_loop\n"
        ".type t_maybe_tail, @function\nt_maybe_tail: .cfi_startproc\n test %esi, %esi\n jnz t_leaf\n ret\n"
        ".cfi_endproc\n.size t_maybe_tail, . - t_maybe_tail\n");

TRACED void t_round(int p, int round) {
    ENTER(p);
    t_tail(p, round);
    t_switch(p, round);
    t_cold(p, round);
    t_constprop(p, 3, round);
    t_isra(&(struct pair){p, round});
    t_ifunc(p);
    part_path = own_enter(p, "t_part"), part(round);
    own_enter(p, "t_loop"), t_loop(3);
    own_enter(p, "t_maybe_tail"), t_maybe_tail(p, round % 2);
    RETURN;
}

int main(int count, char **arguments) {
    /* Long enough for the exits of hot functions to move to their call sites. */
    for (int round = 0; round < 1200; round++) {
        t_round(ROOT, round);
        if (round == 1000) usleep(50000);
    }
    t_recurse(ROOT, count > 1 ? atoi(arguments[1]) : 1000);
    t_leaf(ROOT);
}
