#include <thread>

#include "own.h"

volatile int sink;

namespace mesh {
struct Grid {
    TRACED Grid() { sink++; }
    TRACED virtual ~Grid() { sink++; }
    TRACED void refine(int) { sink++; }
    TRACED void refine(double) { sink++; }
    TRACED int operator*() { return sink; }
    TRACED int operator+() { return sink; }
};

template <class T> TRACED T twice(T value) { return value + value + sink; }
}

extern "C" {
TRACED void original() { sink++; }
void alias() __attribute__((alias("original")));
}

int main() {
    mesh::Grid *volatile grid = new mesh::Grid;
    grid->refine(1), grid->refine(1.0), grid->refine(2.0);
    sink = **grid + +*grid + mesh::twice(1);
    delete grid;
    auto work = [] { original(), alias(), original(); };
    std::thread(work).join();
    work();
}
