// Rank 0 writes numbers to a stream for about 1.5 s, while the others wait.
#include <fstream>
#include <mpi.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::ofstream file(rank ? "/dev/null" : "streams_text.txt");
    for (int step = 0; step < 50; step++) {
        for (double end = MPI_Wtime() + 0.03; rank == 0 && MPI_Wtime() < end;)
            for (int i = 1; i < 100; i++) file << end / i << ' ';
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
