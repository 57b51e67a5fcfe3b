/* fine_regions STEPS [SECONDS]: rank 0 runs many brief parallel regions while the others sleep, or
   at first do the same for so long. Workers that slept between them would slow it by half. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, arrived = 0;
    double sum = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double until = MPI_Wtime() + (argc > 2 ? atof(argv[2]) : 0);
    for (int step = 0; rank ? MPI_Wtime() < until : step < atoi(argv[1]); step++) {
#pragma omp parallel for reduction(+ : sum)
        for (int i = 1; i < 40000; i++) sum += 1.0 / i;
    }
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &arrived, MPI_STATUS_IGNORE), !arrived) usleep(10000);
    if (rank == 0) printf("sum %.3f\n", sum);
    return MPI_Finalize();
}
