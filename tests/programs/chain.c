/* A serial chain: in each round, every rank waits for the one before it, and then works. */
#include "own.h"

#include <mpi.h>

TRACED void work(void) {
    usleep(150000);
    RETURN;
}

TRACED void pass(int rank, int size) {
    int token;
    if (rank) MPI_Recv(&token, 1, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    work();
    if (rank + 1 < size) MPI_Send(&rank, 1, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    RETURN;
}

int main(void) {
    int rank, size;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < 3; round++) pass(rank, size);
    return MPI_Finalize();
}
