/* many_threads COUNT SECONDS: that many threads, each of which wakes about once a second. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *doze(void *unused) {
    for (;;) usleep(900000);
    return unused;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    for (int count = atoi(argv[1]); count--;) pthread_create(&thread, NULL, doze, NULL);
    sleep(atoi(argv[2]));
    return MPI_Finalize();
}
