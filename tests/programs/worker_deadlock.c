/* A worker of each rank waits for a message that never comes, and the main thread for that worker. */
#include <mpi.h>
#include <pthread.h>

static void *receive(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

int main(int argc, char **argv) {
    int level;
    pthread_t worker;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    pthread_create(&worker, NULL, receive, NULL);
    pthread_join(worker, NULL);
    return MPI_Finalize();
}
