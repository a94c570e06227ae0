/* Regions with the names that the tool-control manual uses. Each invocation makes one MPI call of its own. */
#include "own.h"

#include <mpi.h>

#define REGION(name, body) TRACED void name(void) { MPI_Barrier(MPI_COMM_SELF); body; RETURN; }

REGION(inner, )
REGION(plain, )
REGION(my_region, )
REGION(another_region, )
REGION(third_region, )
REGION(important_region, )
REGION(disabled_region, plain(); inner())
REGION(debug, inner())
REGION(comm, )
REGION(init, )
REGION(compute, )
REGION(allreduce, )
REGION(nap, usleep(200000))
REGION(held, gate("start"); plain())

int main(void) {
    MPI_Init(0, 0);
    held(), held(), nap();
    for (int round = 0; round < 250; round++) {
        my_region(), another_region(), third_region(), important_region(), disabled_region();
        debug(), comm(), init(), compute(), allreduce();
    }
    MPI_Finalize();
}
