/* Lets a test program keep its own count of its call paths, which it prints as "path COUNT NAME..." when it ends. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#ifdef __clang__
#define TRACED __attribute__((noinline))
#else
#define TRACED __attribute__((noipa))
#endif
/* Every traced function takes the path of its caller, and starts with this. */
#define ENTER(path) path = own_enter(path, __func__)
/* Keeps the call before it from becoming a tail jump. */
#define RETURN __asm__ volatile("")
#define ROOT 0

/* Shared with forked children. */
static struct own {
    char lock;
    int last;
    struct { int parent, child, sibling; long count; char name[32]; } paths[1 << 14];
} *own;

static __attribute__((noinline, unused)) int own_enter(int parent, const char *name) {
    while (__atomic_test_and_set(&own->lock, __ATOMIC_ACQUIRE)) {}
    int path = own->paths[parent].child;
    while (path && strcmp(own->paths[path].name, name)) path = own->paths[path].sibling;
    if (!path) {
        path = ++own->last;
        own->paths[path].parent = parent;
        own->paths[path].sibling = own->paths[parent].child;
        own->paths[parent].child = path;
        strcpy(own->paths[path].name, name);
    }
    own->paths[path].count++;
    __atomic_clear(&own->lock, __ATOMIC_RELEASE);
    return path;
}

static void own_print_names(int path) {
    if (own->paths[path].parent) own_print_names(own->paths[path].parent);
    printf(" %s", own->paths[path].name);
}

static void own_print(void) {
    /* Open MPI gives a rank a terminal, which would pass on a line and its end apart, with another rank's between. */
    struct termios mode;
    if (!tcgetattr(1, &mode)) mode.c_oflag &= ~OPOST, tcsetattr(1, TCSANOW, &mode);
    for (int path = 1; path <= own->last; path++) {
        printf("path %ld", own->paths[path].count);
        own_print_names(path);
        puts("");
    }
    fflush(stdout);
}

static __attribute__((constructor)) void own_start(void) {
    own = (struct own *)mmap(0, sizeof *own, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    atexit(own_print);
}

/* Where the test asks for it, says "NAME.ready" and waits for the file NAME. */
static __attribute__((noinline, unused)) void gate(const char *name) {
    char ready[64];
    if (!getenv("GATED")) return;
    snprintf(ready, sizeof ready, "%s.ready", name);
    int file = open(ready, O_WRONLY | O_CREAT | O_APPEND, 0666);
    if (write(file, "x", 1) != 1 || close(file)) abort();
    while (access(name, F_OK)) usleep(2000);
}
