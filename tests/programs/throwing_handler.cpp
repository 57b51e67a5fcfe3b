// An error handler throws out of an MPI call. The job then computes for 2.5 s with no call at all,
// and makes its next calls from deeper in the stack than the one that never returned.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdio>

static void raise_error(MPI_Comm *, int *error, ...) { throw *error; }

__attribute__((noinline)) static void synchronise() {
    volatile char room[4096] = {0};
    for (int i = room[0]; i < 100; i++) MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(raise_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    try {
        MPI_Bcast(&argc, 1, MPI_INT, 99, MPI_COMM_WORLD);
    } catch (int) {
        for (double end = MPI_Wtime() + 2.5; MPI_Wtime() < end;) continue;
    }
    synchronise();
    std::puts("done");
    return MPI_Finalize();
}
