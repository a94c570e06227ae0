/* messages ROUNDS: every kind of message on 4 ranks, each logged by its sender as "message ROUND FROM TO TAG BYTES
 * COMMUNICATOR". With 0 rounds it goes on until the file "end" appears. */
#include "own.h"

#include <mpi.h>
#include <pthread.h>

static int rank, round_number, next, previous;
static double out[4096], in[16][4096];
static MPI_Comm copy, twin, backwards, half, bridge, ring;
static MPI_Datatype strided;
static FILE *journal;

static void note(int to, int tag, long bytes, const char *communicator) {
    fprintf(journal, "message %d %d %d %d %ld %s\n", round_number, rank, to, tag, bytes, communicator);
}

/* So that the messages of a channel differ. */
static int count(void) { return 1 + round_number % 50; }

static void post(int tag, MPI_Request *requests) {
    MPI_Irecv(in[tag % 16], 4096, MPI_DOUBLE, previous, tag, MPI_COMM_WORLD, requests);
    MPI_Isend(out, count(), MPI_DOUBLE, next, tag, MPI_COMM_WORLD, requests + 1);
    note(next, tag, 8 * count(), "world");
}

static void completions(void) {
    MPI_Request requests[3] = {[2] = MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    int flag, index, done, indices[3];
    post(1, requests), MPI_Wait(requests, statuses), MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
    post(2, requests), MPI_Waitall(3, requests, statuses);
    for (post(3, requests), index = 0; index != MPI_UNDEFINED;) MPI_Waitany(3, requests, &index, statuses);
    for (post(4, requests), done = 0; done != MPI_UNDEFINED;) MPI_Waitsome(3, requests, &done, indices, statuses);
    for (post(5, requests), done = 0; done < 2; done += flag) MPI_Test(requests + done, &flag, statuses), usleep(50);
    for (post(6, requests), flag = 0; !flag; usleep(50)) MPI_Testall(3, requests, &flag, statuses);
    for (post(7, requests), done = 0; done < 2; done += flag) MPI_Testany(3, requests, &index, &flag, statuses), usleep(50);
    for (post(8, requests), done = 0; done != MPI_UNDEFINED; usleep(50)) MPI_Testsome(3, requests, &done, indices, statuses);

    /* More than fit one record. */
    static MPI_Request many[600];
    static MPI_Status their_statuses[600];
    if (round_number == 1) {
        for (index = 0; index < 300; index++) {
            MPI_Irecv(&in[0][index], 1, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, twin, many + index);
            MPI_Isend(out, 1, MPI_DOUBLE, next, 100 + index, twin, many + 300 + index), note(next, 100 + index, 8, "twin");
        }
        MPI_Waitall(600, many, their_statuses);
    }
}

static void wildcards(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Message message;
    int flag = 0;
    if (rank) MPI_Send(out, rank, MPI_INT, 0, 20 + rank, copy), note(0, 20 + rank, 4 * rank, "copy");
    for (int peer = 1; !rank && peer < 4; peer++) MPI_Recv(in, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &status);
    MPI_Barrier(copy);
    MPI_Isend(out, count(), MPI_INT, next, 24, twin, &request), note(next, 24, 4 * count(), "twin");
    MPI_Recv(in, 99, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, twin, MPI_STATUS_IGNORE), MPI_Wait(&request, &status);

    MPI_Irecv(in, 1, MPI_INT, previous, 25, MPI_COMM_WORLD, &request), MPI_Cancel(&request), MPI_Wait(&request, &status);
    MPI_Irecv(in, 1, MPI_INT, previous, 25, MPI_COMM_WORLD, &request), MPI_Cancel(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 25, MPI_COMM_WORLD), MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 25, MPI_COMM_WORLD, &status);
    MPI_Send(out, 3, MPI_CHAR, next, 25, MPI_COMM_WORLD), note(next, 25, 3, "world");
    MPI_Mprobe(MPI_ANY_SOURCE, 25, MPI_COMM_WORLD, &message, &status), MPI_Mrecv(in, 9, MPI_CHAR, &message, &status);
    MPI_Send(out, 5, MPI_CHAR, next, 26, MPI_COMM_WORLD), note(next, 26, 5, "world");
    while (!flag) MPI_Improbe(previous, 26, MPI_COMM_WORLD, &flag, &message, MPI_STATUS_IGNORE), usleep(50);
    MPI_Imrecv(in, 9, MPI_CHAR, &message, &request), MPI_Wait(&request, &status);
}

static void handles(void) {
    MPI_Request requests[2];
    MPI_Datatype brief;
    MPI_Comm passing;
    MPI_Status status;
    MPI_Sendrecv(out, 2, strided, 3 - next, 30, in, 2, strided, 3 - previous, 30, backwards, &status), note(next, 30, 2 * 48, "backwards");
    MPI_Sendrecv_replace(in, 3, MPI_DOUBLE_INT, 1 - rank / 2, 31, 1 - rank / 2, 31, half, &status), note(rank ^ 2, 31, 36, rank % 2 ? "odd" : "even");
    MPI_Sendrecv(out, 7, MPI_SHORT, rank / 2, 32, in, 7, MPI_SHORT, rank / 2, 32, bridge, &status), note(rank ^ 1, 32, 14, "bridge");
    /* Each of these gets the handle of the one before. */
    for (int length = 1; length < 4; length++) {
        MPI_Type_contiguous(length, MPI_INT, &brief), MPI_Type_commit(&brief);
        MPI_Sendrecv(out, 1, brief, next, 33, in, 1, brief, previous, 33, copy, &status), note(next, 33, 4 * length, "copy");
        MPI_Type_free(&brief);
    }
    for (int shift = 1; shift < 3; shift++) {
        MPI_Comm_split(MPI_COMM_WORLD, 0, (rank + shift) % 4, &passing);
        MPI_Sendrecv(out, 1, MPI_INT, (next + shift) % 4, 34, in, 1, MPI_INT, (previous + shift) % 4, 34, passing, &status);
        note(next, 34, 4, shift == 1 ? "passing-1" : "passing-2");
        MPI_Comm_free(&passing);
    }
    MPI_Recv_init(in, 9, MPI_INT, previous, 35, copy, requests), MPI_Ssend_init(out, 9, MPI_INT, next, 35, copy, requests + 1);
    MPI_Startall(2, requests), MPI_Waitall(2, requests, (MPI_Status[2]){0}), note(next, 35, 36, "copy");
    MPI_Start(requests), MPI_Start(requests + 1), MPI_Waitall(2, requests, (MPI_Status[2]){0}), note(next, 35, 36, "copy");
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
#if MPI_VERSION >= 4
    MPI_Isend_c(out, 11, MPI_INT, next, 36, copy, requests), note(next, 36, 44, "copy");
    MPI_Recv_c(in, 11, MPI_INT, previous, 36, copy, &status), MPI_Wait(requests, &status);
#endif
}

static void collectives(void) {
    int counts[] = {1, 2, 3, 4}, starts[] = {0, 8, 16, 24};
    MPI_Request request;
    MPI_Bcast(out, 10, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, 2, MPI_INT, MPI_BOR, half);
    MPI_Gatherv(out, rank + 1, MPI_INT, in, counts, starts, MPI_INT, 2, MPI_COMM_WORLD);
    MPI_Ialltoall(out, 3, MPI_INT, in, 3, MPI_INT, copy, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Neighbor_alltoall(out, 5, MPI_INT, in, 5, MPI_INT, ring);
    MPI_Barrier(bridge);
}

static void windows_and_files(void) {
    MPI_Win window;
    MPI_File file;
    double *memory;
    MPI_Win_allocate(800, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window), MPI_Win_fence(0, window);
    MPI_Put(out, 3, MPI_DOUBLE, next, 0, 3, MPI_DOUBLE, window), MPI_Get(in, 1, strided, next, 8, 6, MPI_DOUBLE, window);
    MPI_Win_fence(0, window), MPI_Win_free(&window);
    MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 80 * rank, out, 10, MPI_DOUBLE, MPI_STATUS_IGNORE), MPI_File_close(&file);
}

static void *beside(void *tag) {
    for (int index = 0; index < 3; index++) {
        MPI_Request requests[2];
        post((long)tag, requests), MPI_Waitall(2, requests, (MPI_Status[2]){0});
    }
    return 0;
}

int main(int arguments, char **values) {
    int provided, is_over = 0, rounds = atoi(values[arguments - 1]);
    char name[16];
    MPI_Init_thread(0, 0, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    next = (rank + 1) % 4, previous = (rank + 3) % 4;
    sprintf(name, "%d.log", rank), journal = fopen(name, "w"), setlinebuf(journal);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy), MPI_Comm_dup(MPI_COMM_WORLD, &twin);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards), MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 99, &bridge);
    MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){4}, (int[]){1}, 0, &ring);
    MPI_Type_vector(3, 2, 5, MPI_DOUBLE, &strided), MPI_Type_commit(&strided);
    gate("start");
    MPI_Barrier(MPI_COMM_WORLD);
    for (round_number = 1; !is_over; round_number++) {
        pthread_t threads[2];
        for (long index = 0; index < 2; index++) pthread_create(threads + index, 0, beside, (void *)(10 + index));
        for (long index = 0; index < 2; index++) pthread_join(threads[index], 0);
        completions(), wildcards(), handles(), collectives();
        is_over = rounds ? round_number == rounds : !access("end", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    }
    windows_and_files();
    return MPI_Finalize();
}
