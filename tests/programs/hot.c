/* hot ROUNDS CALLS POLLS: in each round, a rank calls a tiny function so often, polls so often, and works for 2 ms; rank 0
 * for 4 ms, which the others wait for. Three more numbers make a second phase. */
#include "own.h"

#include <mpi.h>

static volatile long sink;

TRACED void t_empty(void) {}

TRACED void t_tiny(void) {
    t_empty();
    sink++;
}

TRACED void t_work(int microseconds) {
    for (double end = MPI_Wtime() + microseconds / 1e6; MPI_Wtime() < end;) {}
}

TRACED void t_round(int rank, int calls, int polls) {
    int found, sum;
    for (int call = 0; call < calls; call++) t_tiny();
    for (int poll = 0; poll < polls; poll++) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    t_work(rank ? 2000 : 4000);
    MPI_Sendrecv(&rank, 1, MPI_INT, !rank, 1, &sum, 1, MPI_INT, !rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    RETURN;
}

/* Says whether a function of MPI and one of ours have a breakpoint in them. */
static void show_probes(const char *when) {
    static unsigned char bytes[2][64];
    const void *code[] = {PMPI_Allreduce, t_round};
    for (int index = 0; index < 2; index++) {
        int file = open("/proc/self/mem", O_RDONLY);
        if (pread(file, bytes[index], 64, (long)code[index]) != 64 || close(file)) abort();
    }
    printf("%s: MPI %d, functions %d\n", when, !!memchr(bytes[0], 0xcc, 64), !!memchr(bytes[1], 0xcc, 64));
}

TRACED void t_phase(int rank, char **arguments, const char *when) {
    for (int round = 0; round < atoi(arguments[1]); round++) t_round(rank, atoi(arguments[2]), atoi(arguments[3]));
    if (!rank) show_probes(when);
    RETURN;
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gate("start");
    if (getenv("PCONTROL")) MPI_Pcontrol(0);
    t_phase(rank, arguments, "first phase");
    if (getenv("PCONTROL")) MPI_Pcontrol(1);
    if (count > 4) t_phase(rank, arguments + 3, "second phase");
    return MPI_Finalize();
}
