/* Threads in system calls that any interruption would fail, and one that computes. */
#include "own.h"

#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>

static int ends[2];
static volatile int is_over;

TRACED void *t_poll(void *failed) {
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event);
    return epoll_wait(poller, &event, 1, -1) == 1 ? 0 : failed;
}

TRACED void *t_await_signal(void *failed) {
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR2);
    return sigwaitinfo(&signals, 0) == SIGUSR2 ? 0 : failed;
}

TRACED void *t_spin(void *unused) {
    while (!is_over) {}
    return 0;
}

int main(void) {
    void *(*work[])(void *) = {t_poll, t_await_signal, t_spin}, *failed;
    pthread_t threads[3];
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR2), sigprocmask(SIG_BLOCK, &signals, 0);
    int failures = pipe(ends);
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], 0, work[index], threads);
    usleep(100000);
    gate("start");
    is_over = write(ends[1], "x", 1);
    pthread_kill(threads[1], SIGUSR2);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], &failed), failures += failed != 0;
    return failures;
}
