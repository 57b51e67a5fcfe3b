/* endings HOW NUMBER: a few reductions, and then `return` from rank 0, or `abort` or `signal` in the
   last rank. Rank 0 says whether it has the probe, its sum and its count of descriptors. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int descriptors(void) {
    int count = 0;
    for (int each = 0; each < 1024; each++) count += fcntl(each, F_GETFD) >= 0;
    return count;
}

int main(int argc, char **argv) {
    int rank, size, sum = 0, number = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 20; step++) {
        int mine = sum % 1000 + rank + step;
        MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == size - 1 && !strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, number);
    if (rank == size - 1 && !strcmp(argv[1], "signal")) raise(number);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (rank) return 0;
    printf("probe %d\n", dlsym(RTLD_DEFAULT, "kokkosp_init_library") != NULL);
    printf("sum %d, descriptors %d\n", sum, descriptors());
    return number;
}
