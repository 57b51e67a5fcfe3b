/* sessions STEPS: uses only MPI Sessions, and large counts where the library has them. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    double mine = argc, sum;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "sessions", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    for (int step = atoi(argv[1]); step--;)
#ifdef MPICH
        MPI_Allreduce_c(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
#else
        MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
#endif
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
}
