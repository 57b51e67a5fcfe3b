/* An MPI of one rank, for a libc on which no real one is at hand. */
#define CALL(name) \
    int P##name(void) { return 0; } \
    int name(void) __attribute__((weak, alias("P" #name)));

CALL(MPI_Init)
CALL(MPI_Comm_rank)
CALL(MPI_Barrier)
CALL(MPI_Finalize)
