/* Known waits on 4 ranks. In units, the ranks compute for 1, 2, 3 and 4, and then rank 0 alone for 1 more. */
#include "own.h"

#include <mpi.h>

enum { UNIT_MICROSECONDS = 400000 };

TRACED void compute(int units) {
    usleep(units * UNIT_MICROSECONDS);
    RETURN;
}

TRACED void run(int rank) {
    int sum;
    compute(rank + 1);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) compute(1);
    MPI_Bcast(&sum, 1, MPI_INT, 0, MPI_COMM_WORLD);
    RETURN;
}

int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gate("start");
    MPI_Barrier(MPI_COMM_WORLD);
    run(rank);
    return MPI_Finalize();
}
