/* sums STEPS: prints a digest of many reductions, and the size of the OpenMP pool. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank;
    double value, sum = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < atoi(argv[1]); step++) {
        value = 1 / (sum + rank + 0.1);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        sum += 1e-3 * step;
    }
    if (rank == 0) printf("digest %a\nthreads %d\n", sum, omp_get_max_threads());
    return MPI_Finalize();
}
