/* Code that probes cannot see. With an argument, it runs from anonymous memory, as on huge pages. */
#include "own.h"

volatile int sink;

static inline __attribute__((always_inline)) void t_gone(void) { sink++; }

inline __attribute__((always_inline)) void t_partly(void) { sink += 2; }
extern void t_partly(void);
void (*volatile partly)(void) = t_partly;

TRACED void t_plain(void) { sink += 3; }

static void move_code(void) {
    extern char _init[], etext[];
    char *start = (char *)((long)_init & -4096);
    long size = (etext - start + 4095) & -4096;
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(memcpy(copy, start, size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
}

int main(int count, char **arguments) {
    if (count > 1) move_code();
    gate("start");
    t_gone(), t_partly(), partly(), t_plain();
}
