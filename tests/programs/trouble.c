/* Usage: trouble WHAT [FILE]. Rank 1 goes wrong in that way while the others wait in a barrier; or all
   of them do something that looks like a hang, or is one. */
#include <fcntl.h>
#include <mpi.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(what, name))

static const char *what, *release;
static int rank, size;

static void work(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {}
}

__attribute__((noinline)) static void wait_for_neighbour(void) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    puts("received");
}

static void poll_until_rank_1_sends(int nap_us) {
    for (int arrived = 0; !arrived; nap_us && usleep(nap_us))
        MPI_Iprobe(1, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
}

/* Stands for a fabric's connection set-up, which no socket shows. */
__attribute__((noinline)) static void fabric_connect_peers(void) {
    for (volatile long step = 0; step < 100000; step++) {}
}

static int at_finalize(MPI_Comm self, int key, void *value, void *state) {
    if (IS("finalize-sleeps")) sleep(1);
    for (double end = MPI_Wtime() + 2; IS("finalize-connects") && MPI_Wtime() < end;) fabric_connect_peers();
    if (IS("finalize-barrier")) MPI_Barrier(MPI_COMM_WORLD);
    if (IS("finalize-forever")) pause();
    return MPI_SUCCESS;
}

/* A reduction that stays inside the library until a file appears. */
static void slow_sum(void *in, void *out, int *count, MPI_Datatype *type) {
    while (access(release, F_OK)) usleep(10000);
}

static int is_rank_1_by_its_variables(void) {
    const char *number = getenv("PMI_RANK") ?: getenv("PMIX_RANK");
    return number && atoi(number) == 1;
}

static void fail(void) {
    usleep(200000);
    if (IS("exit")) exit(3);
    if (IS("crash")) raise(SIGSEGV);
    if (IS("killed")) raise(SIGKILL);
    if (IS("abort")) MPI_Abort(MPI_COMM_WORLD, 5);
    if (IS("finalize")) exit(MPI_Finalize());
    for (void *volatile block; IS("memory");) memset(block = malloc(1 << 24), 1, 1 << 24);
}

static void keep_the_others_waiting(void) {
    int file = open("/dev/null", O_WRONLY), arrived;
    if (IS("computes")) work(3);
    if (IS("sleeps")) sleep(3);
    for (int i = 0; IS("writes") && i < 30; i++, usleep(100000)) dprintf(file, "step\n");
    for (int i = 0; IS("works-and-naps") && i < 30; i++, work(0.005), usleep(100000))
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    if (IS("child-writes") && !fork()) {
        for (int i = 0; i < 30; i++, usleep(100000)) dprintf(file, "step\n");
        _exit(0);
    }
    for (; IS("child-writes") && !waitpid(-1, NULL, WNOHANG); usleep(10000))
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    for (int i = 0; IS("computes-and-polls") && i < 30000; i++, work(1e-4))
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int key, value = 0;
    struct addrinfo *found;
    MPI_Op op;
    MPI_File file;
    what = argv[1], release = argv[2];
    if (IS("no-init") && is_rank_1_by_its_variables()) return 0;
    if (IS("late") && is_rank_1_by_its_variables()) usleep(1200000);
    if (IS("lookup")) getaddrinfo("licence.example", NULL, NULL, &found);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    if (IS("deadlock") && rank == 1) wait_for_neighbour();
    if (IS("file") && rank == 1) MPI_File_open(MPI_COMM_WORLD, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    for (int i = 0; IS("polls-often") && i < 1000000; i++) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &value, MPI_STATUS_IGNORE);
    if (IS("poll")) poll_until_rank_1_sends(rank ? 10000 : 0);
    if (IS("child") && rank == 1 && system("sleep 1.5 &")) return 1;
    if (IS("long-call")) {
        MPI_Op_create(slow_sum, 1, &op);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, MPI_COMM_WORLD);
    }
    if (rank == 1) fail(), keep_the_others_waiting();
    if (!IS("finalize-barrier")) MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
