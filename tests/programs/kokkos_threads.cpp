// Starts its workers as Kokkos' Threads back end does: std::thread, on a function in the
// namespace Kokkos::Impl that is linked into the program, sized by KOKKOS_NUM_THREADS.
// Debian's Kokkos has no such back end.
#include <mpi.h>

#include <atomic>
#include <cstdlib>
#include <thread>
#include <vector>

namespace Kokkos::Impl {
std::atomic<int> started, finished;
int steps;

namespace {
void driver() {
    for (int step = 1; step <= steps; step++) {
        while (started < step) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#else
            asm("yield");
#endif
        }
        finished++;
    }
}
}

void run(int workers) {
    std::vector<std::thread> pool;
    for (int i = 0; i < workers; i++) pool.emplace_back(driver);
    for (started = 1; started <= steps; started++) {
        while (finished < started * workers) {}
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (auto &thread : pool) thread.join();
}
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    Kokkos::Impl::steps = std::atoi(argv[1]);
    Kokkos::Impl::run(std::atoi(std::getenv("KOKKOS_NUM_THREADS")) - 1);
    return MPI_Finalize();
}
