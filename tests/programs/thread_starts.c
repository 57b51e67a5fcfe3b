/* Prints the microseconds that it takes to start and join a thread. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 20000 };

static void *nothing(void *unused) { return unused; }

int main(int argc, char **argv) {
    pthread_t thread;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime();
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
    printf("%.3f\n", (MPI_Wtime() - start) / THREADS * 1e6);
    return MPI_Finalize();
}
