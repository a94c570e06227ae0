/* Long jumps, signal handlers on their own stack, functions that never return, and a seccomp filter. */
#include "own.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static jmp_buf landing;
static sigjmp_buf out_of_handler;
static volatile int interrupted, escapes;

TRACED void t_leaf(int p) { ENTER(p); RETURN; }

static __attribute__((noinline)) void roomy(int p) {
    volatile char room[4096] = {0};
    t_leaf(p + room[0]);
    RETURN;
}

TRACED void t_jump(int p, int depth) {
    ENTER(p);
    if (depth == 0) longjmp(landing, 1);
    if (depth > 0) t_jump(p, depth - 1);
    RETURN;
}

TRACED void t_land(volatile int p) {
    ENTER(p);
    if (!setjmp(landing)) t_jump(p, 4);
    roomy(p);
    RETURN;
}

TRACED void t_handler(int signal) {
    int p = interrupted;
    ENTER(p);
    t_leaf(p);
    if (escapes) siglongjmp(out_of_handler, signal);
    RETURN;
}

TRACED void t_interrupted(int p) {
    interrupted = ENTER(p);
    raise(SIGUSR1);
    t_leaf(p);
    RETURN;
}

TRACED void t_signals(volatile int p) {
    ENTER(p);
    escapes = !escapes;
    if (!sigsetjmp(out_of_handler, 1)) t_interrupted(p);
    roomy(p);
    RETURN;
}

TRACED __attribute__((noreturn)) void t_die(int p) {
    ENTER(p);
    exit(7);
}

TRACED void t_doomed(int p) {
    ENTER(p);
    t_die(p);
}

/* Kills the process at the system calls with which kernels speed up probes. */
static void filter_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 335, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 424, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

int main(void) {
    static char below[1 << 16];
    char above[1 << 16];
    filter_system_calls();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = t_handler, .sa_flags = SA_ONSTACK}, 0);
    for (int round = 0; round < 400; round++) {
        sigaltstack(&(stack_t){.ss_sp = round % 4 < 2 ? below : above, .ss_size = sizeof above}, 0);
        t_land(ROOT);
        t_signals(ROOT);
    }
    t_doomed(ROOT);
}
