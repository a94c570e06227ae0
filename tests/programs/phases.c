/* Five steps, in each of which the ranks sleep for 60 ms, 120 ms and so on, and then meet. */
#include "own.h"

#include <mpi.h>

TRACED void t_work(int rank) {
    usleep(60000 * (rank + 1));
    RETURN;
}

TRACED void t_step(int rank) {
    t_work(rank);
    MPI_Barrier(MPI_COMM_WORLD);
    RETURN;
}

int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int step = 0; step < 5; step++) t_step(rank);
    return MPI_Finalize();
}
