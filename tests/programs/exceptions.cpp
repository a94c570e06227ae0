#include <stdexcept>

#include "own.h"

TRACED void t_clean(int p) { ENTER(p); RETURN; }

struct Guard {
    int path;
    ~Guard() { t_clean(path); RETURN; }
};

TRACED void t_throw(int p, int round) {
    ENTER(p);
    if (round % 3) throw std::runtime_error("thrown");
    RETURN;
}

TRACED void t_descend(int p, int depth, int round) {
    ENTER(p);
    Guard guard{p};
    depth ? t_descend(p, depth - 1, round) : t_throw(p, round);
}

TRACED void t_rethrow(int p, int round) {
    ENTER(p);
    try {
        t_descend(p, 5, round);
    } catch (...) {
        t_clean(p);
        throw;
    }
}

// A handler with a large frame calls from below the frames that were unwound.
static __attribute__((noinline)) void roomy(int p) {
    volatile char room[4096] = {};
    t_clean(p + room[0]);
    RETURN;
}

TRACED int t_catch(int p, int round) {
    ENTER(p);
    try {
        t_rethrow(p, round);
    } catch (const std::exception &) {
        roomy(p);
        return 1;
    }
    return 0;
}

int main() {
    int caught = 0;
    for (int round = 0; round < 300; round++) caught += t_catch(ROOT, round);
    printf("caught %d\n", caught);
    return 3;
}
