/* all_to_all STEPS BYTES: spends its time copying inside MPI. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int size, bytes = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char *out = memset(malloc((size_t)size * bytes), 1, (size_t)size * bytes), *in = calloc(size, bytes);
    for (int step = atoi(argv[1]); step--;) MPI_Alltoall(out, bytes, MPI_CHAR, in, bytes, MPI_CHAR, MPI_COMM_WORLD);
    return MPI_Finalize();
}
