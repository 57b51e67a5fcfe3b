/* releases HOW: rank 0 waits in MPI_Recv, and rank 1 looks stuck too. Each is released once the file
   `release` exists, in another way. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define IS(name) (!strcmp(how, name))

static const char *how;
static int ends[2];
static sem_t *shared;
static sigset_t alarms;

static int is_released(void) { return !access("release", F_OK); }

static void send_to_self(void) { MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD); }

static void on_alarm(int number) {
    if (is_released()) sem_post(shared);
    else alarm(1);
}

static void on_signal(int number) {
    if (is_released()) sem_post(shared);
}

static void *release_later(void *unused) {
    for (int number; IS("sigwait") && !is_released(); sigwait(&alarms, &number)) alarm(4);
    if (IS("thread-sleeps")) while (!is_released()) sleep(1);
    if (IS("thread-reads") && read(ends[0], &(char){0}, 1) != 1) abort();
    if (IS("semaphore") || IS("timer") || IS("cpu-timer") || IS("signalled")) while (sem_wait(shared)) continue;
    send_to_self();
    return unused;
}

/* Its parent is not the rank. */
static void start_outsider(void) {
    if (fork()) return;
    if (fork()) _exit(0);
    while (!is_released()) usleep(20000);
    sem_post(shared);
    _exit(write(ends[1], "", 1) != 1);
}

static void computes(void *in, void *out, int *count, MPI_Datatype *type) {
    while (!is_released())
        for (volatile long i = 0; i < 3000000; i++) continue;
}

static void naps(void *in, void *out, int *count, MPI_Datatype *type) {
    while (!is_released()) usleep(10000);
}

/* One message of many gigabytes, from one buffer again and again. */
static void copy_for_long(int rank) {
    enum { BYTES = 8 << 20 };
    MPI_Datatype block, again;
    MPI_Type_contiguous(BYTES, MPI_CHAR, &block);
    MPI_Type_create_resized(block, 0, 0, &again);
    MPI_Type_commit(&again);
    char *buffer = memset(malloc(BYTES), 1, BYTES);
    if (rank) MPI_Send(buffer, 200000, again, 0, 0, MPI_COMM_WORLD);
    else MPI_Recv(buffer, 200000, again, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank, level, value = 0, sum;
    pthread_t thread;
    MPI_Op op;
    how = argv[1];
    int is_own = IS("timer") || IS("cpu-timer") || IS("signalled");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (is_own ? MAP_PRIVATE : MAP_SHARED), -1, 0);
    if (sem_init(shared, !is_own, 0) || pipe(ends)) return 1;
    if (IS("sigwait")) sigaddset(&alarms, SIGALRM), pthread_sigmask(SIG_BLOCK, &alarms, NULL);
    if (IS("thread-reads") || IS("semaphore")) start_outsider();
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("one-long-message")) {
        copy_for_long(rank);
    } else if (IS("operator-computes") || IS("operator-naps")) {
        MPI_Op_create(IS("operator-naps") ? naps : computes, 1, &op);
        MPI_Reduce(&value, &sum, 1, MPI_INT, op, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        if (IS("timer")) signal(SIGALRM, on_alarm), alarm(1);
        if (IS("cpu-timer")) signal(SIGPROF, on_signal), setitimer(ITIMER_PROF, &(struct itimerval){{4, 0}, {4, 0}}, NULL);
        if (IS("signalled")) signal(SIGUSR2, on_signal), dprintf(creat("pid", 0600), "%d", getpid());
        if (IS("child") && !fork()) {
            while (!is_released()) usleep(20000);
            _exit(sem_post(shared));
        }
        if (IS("child")) how = "semaphore";
        pthread_create(&thread, NULL, release_later, NULL);
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
        pthread_join(thread, NULL);
    }
    if (rank == 0) puts("done");
    return MPI_Finalize();
}
