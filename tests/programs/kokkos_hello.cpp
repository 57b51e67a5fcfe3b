// A real Kokkos program, which also links OpenMP.
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <mpi.h>
#include <omp.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    {
        Kokkos::ScopeGuard scope(argc, argv);
        std::printf("threads %d\n", omp_get_max_threads());
    }
    return MPI_Finalize();
}
