/* Rank 1 waits at a gate, and the others for its message. */
#include "own.h"

#include <mpi.h>

TRACED void solve(int rank, int size) {
    if (rank == 1) gate("start");
    for (int peer = 0; rank == 1 && peer < size; peer++)
        if (peer != 1) MPI_Send(&size, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    if (rank != 1) MPI_Recv(&size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    RETURN;
}

int main(void) {
    int rank, size;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    solve(rank, size);
    return MPI_Finalize();
}
