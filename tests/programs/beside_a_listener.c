/* A thread of each rank listens for orders. Rank 1's main thread never gets to the barrier. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static void *listen_for_orders(void *unused) {
    int order;
    MPI_Recv(&order, 1, MPI_INT, MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

__attribute__((noinline)) static void wait_for_the_mesh(void) {
    while (access("beside_a_listener.never", F_OK)) sleep(100);
}

int main(int argc, char **argv) {
    int rank, provided;
    pthread_t listener;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pthread_create(&listener, NULL, listen_for_orders, NULL);
    if (rank == 1) wait_for_the_mesh();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
