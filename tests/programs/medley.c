/* A little of all that a recording holds, on 2 ranks. */
#include "own.h"

#include <mpi.h>

TRACED void nesmik_region_start(const char *name) { RETURN; }
TRACED void nesmik_region_stop(const char *name) { RETURN; }

TRACED void t_step(int rank) {
    int flag, value;
    MPI_Request requests[2];
    MPI_Iprobe(1 - rank, 9, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    MPI_Irecv(&value, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, requests);
    MPI_Isend(&rank, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, requests + 1);
#pragma omp parallel num_threads(2)
    usleep(1000);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    RETURN;
}

int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    nesmik_region_start("first"), t_step(rank), nesmik_region_start("second");
    nesmik_region_stop("first"), t_step(rank), nesmik_region_stop("second");
    return MPI_Finalize();
}
