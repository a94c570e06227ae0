/* ring ROUNDS [MICROSECONDS]: passes messages both ways round, whose size tells their round, and reduces. With 0 rounds it
 * goes on until there is a file "end". */
#include "own.h"

#include <mpi.h>

TRACED int t_round(int round, int pause) {
    static char out[4096], in[2][4096];
    int rank, size, ends = !access("end", F_OK);
    MPI_Request requests[2];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    usleep(pause + rand() % (pause + 1));
    MPI_Irecv(in[0], 4096, MPI_CHAR, previous, round % 3, MPI_COMM_WORLD, requests);
    MPI_Isend(out, round % 4096, MPI_CHAR, next, round % 3, MPI_COMM_WORLD, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Sendrecv(out, round % 4096, MPI_CHAR, previous, 7, in[1], 4096, MPI_CHAR, next, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &ends, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return ends;
}

int main(int count, char **arguments) {
    int rounds = atoi(arguments[1]), pause = count > 2 ? atoi(arguments[2]) : 0;
    MPI_Init(0, 0);
    gate("start");
    for (int round = 1;; round++) {
        int ends = t_round(round, pause);
        if (rounds ? round == rounds : ends) break;
    }
    return MPI_Finalize();
}
