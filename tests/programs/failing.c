/* Usage: failing HOW [all]. Rank 1, or every rank, fails in that way, and the others go on to a barrier. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(how, name))

static const char *how;
static int *volatile nowhere;

__attribute__((noinline)) static void fill_halo(void) { *nowhere = 1; }

static void on_fault(int number, siginfo_t *about, void *context) {
    dprintf(1, "signal %d at %p\n", number, about->si_addr);
    _exit(7);
}

static void handle_faults_on_another_stack(void) {
    static char room[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
}

__attribute__((noinline)) static void fail(int size) {
    if (IS("own-handler")) handle_faults_on_another_stack();
    if (IS("no-handler")) signal(SIGSEGV, SIG_DFL);
    if (IS("fault") || IS("own-handler") || IS("no-handler")) fill_halo();
    assert(!IS("assert"));
    if (IS("exit")) exit(3);
    if (IS("complain")) fputs("Cannot write file: out/model\n", stderr), usleep(100000);
    if (IS("abort") || IS("complain")) MPI_Abort(MPI_COMM_WORLD, 5);
    if (IS("bad-peer")) MPI_Send(&size, 1, MPI_INT, size + 7, 0, MPI_COMM_WORLD);
    if (IS("short-buffer")) MPI_Recv(&size, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("sleep")) sleep(30);
    puts("it did not fail");
}

int main(int argc, char **argv) {
    int rank, size;
    how = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0 && IS("short-buffer")) MPI_Send(&size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (rank == 1 || argc > 2) fail(size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (IS("extra-receive") && rank == 1) MPI_Recv(&size, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    if (IS("fault-at-the-end") && rank == 1) fill_halo();
}
