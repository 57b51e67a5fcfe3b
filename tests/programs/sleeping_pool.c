/* sleeping_pool STEPS: starts a pool of eight threads once, then works in the main thread. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int provided;
    volatile double x = 1;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
#pragma omp parallel num_threads(8)
    x = 1;
    for (int step = atoi(argv[1]); step--;) {
        for (int i = 0; i < 200000; i++) x = x * 1.0000001 + 1e-9;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
