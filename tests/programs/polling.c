/* polling STEPS: passes a token around a ring, waiting in a loop of its own around MPI_Test. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, token = 0, received, done;
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = atoi(argv[1]); step--;) {
        MPI_Irecv(&received, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&token, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
        for (int i = 0; i < 2; i++)
            do MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
            while (!done);
    }
    return MPI_Finalize();
}
