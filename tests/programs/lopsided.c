/* All that the report shows, on 2 ranks: uneven work, teams, messages, rare long calls, and a hostile name. */
#include "own.h"

#include <mpi.h>
#include <time.h>

TRACED void nesmik_region_start(const char *name) { RETURN; }
TRACED void nesmik_region_stop(const char *name) { RETURN; }

TRACED void t_sleep(int milliseconds) {
    if (milliseconds) usleep(1000 * milliseconds);
    RETURN;
}

TRACED void t_prepare(int rank) {
    t_sleep(100 + 300 * rank);
    MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    RETURN;
}

TRACED void t_step(int rank) {
    static char buffer[1000];
#pragma omp parallel num_threads(2)
    t_sleep(40);
    if (rank == 0) t_sleep(20), MPI_Send(buffer, sizeof buffer, MPI_CHAR, 1, 7, MPI_COMM_WORLD);
    else MPI_Recv(buffer, sizeof buffer, MPI_CHAR, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    RETURN;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

TRACED void t_tick(int is_rare) {
    for (long end = microseconds() + (is_rare ? 3000 : 100); microseconds() < end;) {}
    RETURN;
}

TRACED void t_untraced(void) {
    usleep(80000);
    RETURN;
}

int main(void) {
    const char *hostile = "</script><img onerror=alert(1) src=x>";
    int rank, provided;
    MPI_Init_thread(0, 0, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    t_prepare(rank);
    for (int step = 0; step < 3; step++) t_step(rank);
    nesmik_region_start(hostile), usleep(100000), nesmik_region_stop(hostile);
    for (int tick = 0; tick < 2000; tick++) t_tick(rank == 1 && tick % 700 == 534);
    t_untraced();
    return MPI_Finalize();
}
