/* exchange ROUNDS [MICROSECONDS]: as many messages as it can, each with a tag of its own, and a reduction in each round. It
 * pauses after every thousand. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank, size, sum;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < atoi(arguments[1]); round++) {
        MPI_Request request;
        MPI_Irecv(&sum, 1, MPI_INT, (rank + size - 1) % size, round, MPI_COMM_WORLD, &request);
        MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, round, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (count > 2 && round % 1000 == 0) usleep(atoi(arguments[2]));
    }
    return MPI_Finalize();
}
