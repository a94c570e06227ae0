/* To be preloaded: measures a rank's share of useful time from within, as TALP does, for the calls that hpcc makes. */
#include <stdio.h>
#include <time.h>

typedef long Word;
static double start, in_mpi;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
#define TIME(name) \
    int PMPI_##name(PARAMETERS); \
    int MPI_##name(PARAMETERS) { \
        double entry = now(); \
        int result = PMPI_##name(a, b, c, d, e, f, g, h, i, j, k, l); \
        in_mpi += now() - entry; \
        return result; \
    }

TIME(Allreduce) TIME(Alltoall) TIME(Barrier) TIME(Bcast) TIME(Cancel) TIME(Comm_free) TIME(Comm_split) TIME(Gather)
TIME(Iprobe) TIME(Irecv) TIME(Isend) TIME(Issend) TIME(Recv) TIME(Reduce) TIME(Send) TIME(Sendrecv) TIME(Ssend)
TIME(Test) TIME(Testany) TIME(Wait) TIME(Waitall) TIME(Waitany)

int PMPI_Init(Word, Word), PMPI_Finalize(void);

int MPI_Init(Word count, Word arguments) {
    int result = PMPI_Init(count, arguments);
    start = now();
    return result;
}

int MPI_Finalize(void) {
    printf("useful: %f\n", 1 - in_mpi / (now() - start));
    return PMPI_Finalize();
}
