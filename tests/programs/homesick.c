/* homesick SECONDS: ranks whose steps take ten times as long away from CPU 0, as with far memory. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    cpu_set_t mask = {0};
    MPI_Init(&argc, &argv);
    for (double end = MPI_Wtime() + atof(argv[1]); MPI_Wtime() < end; MPI_Barrier(MPI_COMM_SELF)) {
        syscall(SYS_sched_getaffinity, 0, sizeof mask, &mask);
        int is_home = CPU_COUNT(&mask) == 1 && CPU_ISSET(0, &mask);
#pragma omp parallel
        for (volatile long i = 0; i < (is_home ? 500000 : 50000000); i++) {}
    }
    printf("cpus %d\n", CPU_COUNT(&mask));
    return MPI_Finalize();
}
