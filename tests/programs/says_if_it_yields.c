/* For Open MPI only. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

extern bool ompi_mpi_yield_when_idle;

int main(void) {
    MPI_Init(NULL, NULL);
    puts(ompi_mpi_yield_when_idle ? "yields" : "spins");
    return MPI_Finalize();
}
