/* touch_memory SECONDS: fills 100 MB, then reads it for that long in every OpenMP thread. */
#include <mpi.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 100 << 20 };

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    volatile char *data = memset(malloc(BYTES), 1, BYTES);
    double end = omp_get_wtime() + atof(argv[1]);
#pragma omp parallel
    while (omp_get_wtime() < end)
        for (int i = 0; i < BYTES; i += 4096) (void)data[i];
    return MPI_Finalize();
}
