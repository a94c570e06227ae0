#include "own.h"

#include <mpi.h>

TRACED void t_step(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    RETURN;
}

int main(void) {
    MPI_Init(0, 0);
    for (int round = 0; round < 10; round++) {
        if (round == 2) MPI_Pcontrol(0), usleep(300000);
        if (round == 7) MPI_Pcontrol(1);
        t_step();
    }
    return MPI_Finalize();
}
