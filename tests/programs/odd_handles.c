/* Correct calls with arguments that mean nothing on this rank, and handles that another thread frees
   while they are in use. Asking the library about any of them would end the job. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static MPI_Datatype pair;
static MPI_Comm copy;

static void *free_them(void *unused) {
    usleep(100000);
    MPI_Type_free(&pair), MPI_Comm_free(&copy);
    return unused;
}

int main(int argc, char **argv) {
    int rank, level, all[8] = {0}, counts[2] = {1, 1}, places[2] = {0, 1};
    MPI_Comm across;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    void *own = rank ? all : MPI_IN_PLACE;
    MPI_Datatype mine = rank ? MPI_INT : MPI_DATATYPE_NULL, roots = rank ? MPI_DATATYPE_NULL : MPI_INT;
    MPI_Gather(own, 1, mine, all, 1, roots, 0, MPI_COMM_WORLD);
    MPI_Gatherv(own, 1, mine, all, rank ? NULL : counts, rank ? NULL : places, roots, 0, MPI_COMM_WORLD);
    MPI_Scatter(all, 1, roots, own, 1, mine, 0, MPI_COMM_WORLD);
    MPI_Scatterv(all, rank ? NULL : counts, rank ? NULL : places, roots, own, 1, mine, 0, MPI_COMM_WORLD);
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_DATATYPE_NULL, all, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 1, MPI_DATATYPE_NULL, all, counts, places, MPI_INT, MPI_COMM_WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, all, counts, places, MPI_INT, MPI_COMM_WORLD);
    MPI_Sendrecv(all, 1, MPI_INT, MPI_PROC_NULL, 0, all + 1, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &across);
    MPI_Gather(all, 1, mine, all + 1, 1, roots, rank ? 0 : MPI_ROOT, across);
    MPI_Allgatherv(all, 1, MPI_INT, all + 1, counts, places, MPI_INT, across);

    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    if (rank == 0) {
        pthread_create(&thread, NULL, free_them, NULL);
        MPI_Recv(all, 1, pair, 1, 0, copy, MPI_STATUS_IGNORE);
        pthread_join(thread, NULL);
        puts("done");
    } else {
        usleep(300000);
        MPI_Send(all, 1, pair, 0, 0, copy);
        MPI_Comm_free(&copy);
    }
    return MPI_Finalize();
}
