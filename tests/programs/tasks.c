/* tasks ROUNDS: two threads take a lock far too often, and then one works for 2 ms while the other waits. */
#include "own.h"

#include <omp.h>

static volatile long sink;

TRACED long t_fibonacci(int n) { return n < 2 ? n : t_fibonacci(n - 1) + t_fibonacci(n - 2) + sink; }

TRACED void t_work(void) {
    for (double end = omp_get_wtime() + 0.002; omp_get_wtime() < end;) {}
}

int main(int count, char **arguments) {
    long sum = t_fibonacci(30);
    for (int round = 0; round < atoi(arguments[count - 1]); round++) {
#pragma omp parallel num_threads(2)
        {
            for (int turn = 0; turn < 300; turn++) {
#pragma omp critical
                sum++;
            }
            if (!omp_get_thread_num()) t_work();
        }
    }
    printf("sum %ld\n", sum);
}
