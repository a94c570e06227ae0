// An MPI job that checks its own results until the file "end" appears. Its error handler throws.
#include "own.h"

#include <dlfcn.h>
#include <mpi.h>

static void on_error(MPI_Comm *, int *, ...) { throw 1; }

TRACED void t_fail(int p) {
    ENTER(p);
    own_enter(p, "MPI_Comm_call_errhandler");
    MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
    abort();
}

TRACED bool t_step(int p, long round, int size) {
    ENTER(p);
    long own[] = {round, access("end", F_OK) == 0}, sums[2];
    try {
        t_fail(p);
    } catch (int) {
        own_enter(p, "MPI_Allreduce");
        MPI_Allreduce(own, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    }
    if (sums[0] != round * size) abort();
    return sums[1];
}

int main(int count, char **arguments) {
    int size;
    MPI_Errhandler handler;
    MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    gate("start");
    for (long round = 1; !t_step(ROOT, round, size) && !(count > 1 && round == atol(arguments[1])); round++) {
        // Gives a tracer reasons to hold us.
        dlclose(dlopen("libresolv.so.2", RTLD_NOW));
        usleep(8000);
    }
    return MPI_Finalize();
}
