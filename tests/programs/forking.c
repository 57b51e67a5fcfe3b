/* A rank that forks a child, forks and execs another, and execs itself away at the end. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *nap(void *unused) {
    usleep(1000);
    return unused;
}

int main(int argc, char **argv) {
    int status;
    MPI_Init(&argc, &argv);
    if (!fork()) {
        pthread_t thread;
        pthread_create(&thread, NULL, nap, NULL);
        pthread_join(thread, NULL);
        _exit(7);
    }
    wait(&status);
    if (WEXITSTATUS(status) != 7 || system("exit 3") != 3 << 8) return 1;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    execlp("echo", "echo", "replaced", NULL);
    return 1;
}
