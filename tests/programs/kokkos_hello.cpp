// A real Kokkos program without MPI, which also links OpenMP.
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <omp.h>

int main(int argc, char **argv) {
    Kokkos::ScopeGuard scope(argc, argv);
    std::printf("threads %d\n", omp_get_max_threads());
}
