/* steps ROUNDS [MICROSECONDS]: waits at a gate within two calls, makes its calls, and waits at another. */
#include "own.h"

TRACED void t_inner(int p, int pause) {
    ENTER(p);
    if (pause) usleep(pause);
    RETURN;
}

TRACED void t_step(int p, int pause) {
    ENTER(p);
    t_inner(p, pause);
    RETURN;
}

TRACED void t_wait(int p, const char *name) {
    ENTER(p);
    gate(name);
    RETURN;
}

TRACED void t_run(int p, long rounds, int pause) {
    ENTER(p);
    t_wait(p, "start");
    for (long round = 0; round < rounds; round++) t_step(p, pause);
    RETURN;
}

int main(int count, char **arguments) {
    t_run(ROOT, atol(arguments[1]), count > 2 ? atoi(arguments[2]) : 0);
    gate("end");
}
