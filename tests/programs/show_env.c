/* Starts MPI, and prints the variables that its arguments name. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int i = 1; i < argc; i++) printf("%s=%s\n", argv[i], getenv(argv[i]) ? getenv(argv[i]) : "unset");
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
