/* Uses MPI only if it is there, as tools and libraries do; and threads, a child and a sleep. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int MPI_Init(int *, char ***) __attribute__((weak));
int MPI_Barrier(int) __attribute__((weak));
int MPI_Finalize(void) __attribute__((weak));

static void *nap(void *unused) { return usleep(3000) ? NULL : unused; }

static void run_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, nap, NULL);
    pthread_join(thread, NULL);
}

static void run_a_thread_in_a_child(void) {
    int status = 1;
    if (!fork()) _exit(0);
    wait(&status);
    printf("child %d\n", status);
}

int main(int argc, char **argv) {
    int i;
    printf("linked %d, found %d\n", MPI_Init != NULL, dlsym(RTLD_DEFAULT, "MPI_Init") != NULL);
    if (MPI_Init) MPI_Init(&argc, &argv);
    pthread_atfork(NULL, NULL, run_a_thread);
    run_a_thread();
    run_a_thread_in_a_child();
    for (i = 0; MPI_Init && i < 7; i++) MPI_Barrier(0);
    return MPI_Init ? MPI_Finalize() : 0;
}
