/* halting PHASE STATUS: each rank makes a link halted.RANK to its pid, and waits in that phase until
   there is a file `go`. For `init`, rank 0 waits inside MPI_Init for the others. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAP_US = 10000, MOST_NAPS = 9000 };

static const char *chosen;
static int rank;

static void halt_in(const char *phase) {
    char name[32], pid[16];
    if (strcmp(phase, chosen)) return;
    snprintf(name, sizeof name, "halted.%d", rank);
    snprintf(pid, sizeof pid, "%d", getpid());
    if (symlink(pid, name)) exit(99);
    if (!strcmp(phase, "init") && rank == 0) return;
    for (int naps = 0; access("go", F_OK); naps++, usleep(NAP_US))
        if (naps == MOST_NAPS) exit(98);
}

static int inside_finalize(MPI_Comm comm, int key, void *value, void *state) {
    halt_in("finalize");
    return MPI_SUCCESS;
}

int main(int argc, char **argv) {
    int key, one = 1, sum;
    chosen = argv[1];
    rank = atoi(getenv("PMI_RANK") ?: getenv("PMIX_RANK") ?: "0");
    halt_in("launch");
    halt_in("init");
    MPI_Init(&argc, &argv);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, inside_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    halt_in("run");
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    halt_in("exit");
    if (rank) return 0;
    printf("sum %d\n", sum);
    return atoi(argv[2]);
}
