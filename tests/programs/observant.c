/* observant WHAT: prints what a program can find out about its hooks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))

static sem_t holding, finished;
static volatile sig_atomic_t children_ended;

static int print_name(struct dl_phdr_info *object, size_t size, void *unused) {
    return !strstr(object->dlpi_name, "libmpiwhy") && puts(object->dlpi_name) < 0;
}

static int hold(struct dl_phdr_info *object, size_t size, void *unused) {
    sem_post(&holding);
    return !sem_wait(&finished);
}

static void *hold_the_loaders_list(void *unused) { return (void *)(long)dl_iterate_phdr(hold, NULL); }

static void *call_mpi(void *unused) {
    usleep(1000);
    return (void *)(long)MPI_Barrier(MPI_COMM_SELF);
}

static void count_child(int number) { children_ended++; }

int main(int argc, char **argv) {
    int level;
    pthread_t holder, caller;
    signal(SIGCHLD, count_child);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    if (IS("libraries")) dl_iterate_phdr(print_name, NULL);
    if (IS("children")) printf("%d signals, wait gives %d\n", children_ended, waitpid(-1, NULL, WNOHANG));
    if (IS("bad-pointer")) printf("%s\n", nanosleep((void *)8, NULL) ? strerror(errno) : "slept");
    if (IS("loader-error")) {
        dlopen("libabsent.so", RTLD_LAZY);
        MPI_Barrier(MPI_COMM_SELF);
        puts(dlerror() ?: "no error");
    }
    if (IS("loader-busy")) {
        pthread_create(&holder, NULL, hold_the_loaders_list, NULL);
        sem_wait(&holding);
        pthread_create(&caller, NULL, call_mpi, NULL);
        pthread_join(caller, NULL);
        sem_post(&finished);
        printf("joined %d\n", pthread_join(holder, NULL));
    }
    return MPI_Finalize();
}
