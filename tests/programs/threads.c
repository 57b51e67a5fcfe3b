/* threads ROUNDS WORK COUNT: each round starts COUNT threads that compute, and joins them. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>

static void *compute(void *work) {
    volatile double x = 1;
    for (long i = (long)work; i--;) x = x * 1.0000001 + 1e-9;
    return NULL;
}

int main(int argc, char **argv) {
    int provided, count = atoi(argv[3]);
    pthread_t threads[count];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    for (int round = atoi(argv[1]); round--;) {
        for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, compute, (void *)atol(argv[2]));
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
    return MPI_Finalize();
}
