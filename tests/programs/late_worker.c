/* Hands off to a helper until it is pinned, then prints the CPUs of itself and of a new worker
   and a child. Only the system call shows a move. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static sem_t request, reply;

static int cpus(void) {
    cpu_set_t mask = {0};
    syscall(SYS_sched_getaffinity, 0, sizeof mask, &mask);
    return CPU_COUNT(&mask);
}

static void *serve(void *unused) {
    for (;;) sem_wait(&request), sem_post(&reply);
    return unused;
}

static void *work(void *unused) {
    printf("worker %d\n", cpus());
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    MPI_Init(&argc, &argv);
    sem_init(&request, 0, 0);
    sem_init(&reply, 0, 0);
    pthread_create(&thread, NULL, serve, NULL);
    for (double end = MPI_Wtime() + 20; cpus() > 1 && MPI_Wtime() < end;) sem_post(&request), sem_wait(&reply);
    cpu_set_t seen;
    sched_getaffinity(0, sizeof seen, &seen);
    printf("caller %d, sees %d\n", cpus(), CPU_COUNT(&seen));
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    fflush(stdout);
    return system("echo child $(nproc)") || MPI_Finalize();
}
