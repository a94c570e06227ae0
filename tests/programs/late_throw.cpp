#include "own.h"

TRACED void t_inner() {
    gate("end");
    throw 5;
}

TRACED void t_outer() {
    gate("start");
    t_inner();
    RETURN;
}

int main() {
    try {
        t_outer();
    } catch (int status) {
        return status;
    }
}
