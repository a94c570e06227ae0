/* Children of every kind, and a library that is loaded late, again and again. */
#include "own.h"

#include <dlfcn.h>
#include <spawn.h>

extern char **environ;

TRACED void t_leaf(int p) { ENTER(p); RETURN; }

TRACED void t_fork(int p) {
    ENTER(p);
    if (fork() == 0) t_leaf(p), _exit(0);
    wait(0);
    RETURN;
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "child")) return t_leaf(ROOT), 0;
    gate("start");
    for (int round = 0; round < atoi(arguments[2]); round++) {
        t_fork(ROOT);
        pid_t child;
        posix_spawn(&child, arguments[0], 0, 0, (char *[]){arguments[0], "child", 0}, environ);
        wait(0);

        void *library = dlopen(arguments[1], RTLD_NOW);
        ((void (*)(void))dlsym(library, "t_plugin"))();
        dlclose(library);
        own_enter(ROOT, "t_constructor"), own_enter(ROOT, "t_plugin");
    }
    own_print();
    execl(arguments[0], arguments[0], "child", NULL);
    return count;
}
