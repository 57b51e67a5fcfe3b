/* pmix_calls STEPS: real PMIx calls, each of which is handed to PMIx's own thread. */
#include <mpi.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    pmix_proc_t self;
    pmix_value_t value = {.type = PMIX_UINT32};
    MPI_Init(&argc, &argv);
    if (PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS) return 1;
    double start = MPI_Wtime();
    for (int step = atoi(argv[1]); step--;) {
        value.data.uint32 = step;
        if (PMIx_Store_internal(&self, "step", &value) != PMIX_SUCCESS) return 1;
    }
    printf("loop %.3f s\n", MPI_Wtime() - start);
    PMIx_Finalize(NULL, 0);
    return MPI_Finalize();
}
