/* Rank 0 prints and fails while its launcher, which strace holds up, is about to reap rank 1. */
#include <mpi.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static long call_of(pid_t pid) {
    char path[64];
    long number = -1;
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    FILE *file = fopen(path, "r");
    if (fscanf(file, "%ld", &number) != 1) number = -1;
    fclose(file);
    return number;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Finalize();
    if (rank) return 0;
    for (int tries = 0; tries < 2000 && call_of(getppid()) != SYS_wait4; tries++) usleep(1000);
    printf("last words\n");
    return 42;
}
