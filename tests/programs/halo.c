/* Two ranks: what a preloaded wrapper adds to a non-blocking exchange of 8 bytes, and to an Allreduce
   of 8 bytes. As in pingpong.c, blocks through the ordinary names alternate with blocks that call the
   library directly, through addresses that were looked up before any library had started. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAIRS = 101, TRIPS = 3000 };

static struct calls {
    __typeof__(MPI_Irecv) *receive;
    __typeof__(MPI_Isend) *send;
    __typeof__(MPI_Waitall) *wait;
    __typeof__(MPI_Allreduce) *reduce;
} direct;

static void look_up(void) {
    direct = (struct calls){dlsym(RTLD_DEFAULT, "PMPI_Irecv"), dlsym(RTLD_DEFAULT, "PMPI_Isend"),
                            dlsym(RTLD_DEFAULT, "PMPI_Waitall"), dlsym(RTLD_DEFAULT, "PMPI_Allreduce")};
}
__attribute__((section(".preinit_array"), used)) static void (*const first)(void) = look_up;

__attribute__((noipa)) static double block(int rank, int is_collective, struct calls mpi) {
    double in, out = 1, start = MPI_Wtime();
    MPI_Request requests[2];
    for (int trip = 0; trip < TRIPS; trip++) {
        if (is_collective) {
            mpi.reduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        } else {
            mpi.receive(&in, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, requests);
            mpi.send(&out, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, requests + 1);
            mpi.wait(2, requests, MPI_STATUSES_IGNORE);
        }
    }
    return MPI_Wtime() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int rank;
    double ratio[PAIRS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    struct calls wrapped = {MPI_Irecv, MPI_Isend, MPI_Waitall, MPI_Allreduce};
    for (int is_collective = 0; is_collective < 2; is_collective++) {
        for (int pair = 0; pair < PAIRS; pair++)
            ratio[pair] = block(rank, is_collective, wrapped) / block(rank, is_collective, direct);
        qsort(ratio, PAIRS, sizeof *ratio, ascending);
        if (rank == 0) printf("%s %.3f\n", is_collective ? "allreduce" : "halo", ratio[PAIRS / 2]);
    }
    if (rank == 0 && direct.send != MPI_Isend) puts("through a wrapper");
    return MPI_Finalize();
}
