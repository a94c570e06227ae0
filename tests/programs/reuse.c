/* reuse PID COMMAND...: runs the command in a process with that id, once it is free. */
#include "own.h"

#include <linux/sched.h>
#include <sys/syscall.h>

int main(int count, char **arguments) {
    pid_t wanted = atoi(arguments[1]);
    struct clone_args request = {.exit_signal = SIGCHLD, .set_tid = (long)&wanted, .set_tid_size = 1};
    long child = syscall(SYS_clone3, &request, sizeof request);
    if (child == 0) execv(arguments[2], arguments + 2);
    int status = count;
    return child != wanted || wait(&status) != wanted || status;
}
