/* A PMPI profiler: counts MPI_Allreduce, and says which file called it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int calls;
static Dl_info caller;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    calls++;
    dladdr(__builtin_return_address(0), &caller);
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Finalize(void) {
    printf("profiled %d calls from %s\n", calls, basename(caller.dli_fname));
    return PMPI_Finalize();
}
