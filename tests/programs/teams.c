/* Two threads with known waits. In units, they work for 1 and 2, and then the master alone for 1. With MPI, rank 1
 * leaves out that last unit. With an argument, it runs OpenMP's other constructs instead. */
#include "own.h"

#include <omp.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { UNIT_MICROSECONDS = 250000 };
volatile int sink;

TRACED void t_work(int units) {
    usleep(units * UNIT_MICROSECONDS);
    RETURN;
}

TRACED void t_leaf(void) { sink++; }

TRACED void t_uneven(int rank) {
#pragma omp parallel num_threads(2)
    t_work(1 + omp_get_thread_num());
    if (rank == 0) t_work(1);
#ifdef WITH_MPI
    MPI_Barrier(MPI_COMM_WORLD);
#endif
    RETURN;
}

TRACED void t_constructs(void) {
#pragma omp parallel num_threads(3)
    {
        gate("start");
#pragma omp barrier
#pragma omp critical
        t_leaf();
#pragma omp master
        {
            for (int task = 0; task < 5; task++) {
#pragma omp task
                t_leaf();
            }
#pragma omp taskwait
        }
        RETURN;
    }
    RETURN;
}

int main(int count, char **arguments) {
    int rank = 0;
#ifdef WITH_MPI
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    for (int round = 0; count > 1 && round < atoi(arguments[1]); round++) t_constructs(), unsetenv("GATED");
    if (count == 1) t_uneven(rank);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
