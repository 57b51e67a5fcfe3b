/* stress WAY: uses MPI in a way that is hard on a preloaded library. The last two ways hand the
   probe a bad pointer, to show that a sanitizer watches it. */
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TALKERS = 4, MORE_THAN_THE_LANES = 1100 };

static pthread_barrier_t all_alive;

static void *talk(void *tag) {
    int rank, mine = 1, theirs;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 50; i++) {
        MPI_Request requests[2];
        MPI_Irecv(&theirs, 1, MPI_INT, !rank, (int)(long)tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&mine, 1, MPI_INT, !rank, (int)(long)tag, MPI_COMM_WORLD, &requests[1]);
        for (int done = 0; !done; sched_yield()) MPI_Testall(2, requests, &done, (MPI_Status[2]){0});
    }
    return NULL;
}

static void *peek(void *unused) {
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    pthread_exit(unused);
}

static void *meet(void *unused) {
    pthread_barrier_wait(&all_alive);
    return peek(unused);
}

static void in_threads(long count, void *(*work)(void *)) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, (void *)i)) exit(3);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *nap(void *unused) { return usleep(1) ? NULL : unused; }

static void *fork_children(void *unused) {
    for (int i = 0, status; i < 5; i++) {
        pid_t child = fork();
        if (!child) in_threads(1, nap), _exit(7);
        if (waitpid(child, &status, 0) < 0 || status != 7 << 8 || system("exit 3") != 3 << 8) exit(4);
    }
    return unused;
}

static void spawn(char **argv) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Barrier(other);
    MPI_Comm_disconnect(&other);
}

static void sessions(int restarts) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Session outer, session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &outer);
    for (int i = 0; i < 20; i++) {
        MPI_Group group;
        MPI_Comm comm;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "stress", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Barrier(comm);
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
        if (restarts && i == 9) { /* the library ends and starts again */
            MPI_Session_finalize(&outer);
            MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &outer);
        }
    }
    MPI_Session_finalize(&outer);
#else
    exit(5);
#endif
}

/* The probe reads the flag of a poll, and the library that wrote it is not instrumented. */
static void poll_badly(int is_freed) {
    char *volatile memory = calloc(2, sizeof(int));
    if (is_freed) free(memory);
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, (int *)(memory + !is_freed), MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int provided;
    const char *way = argv[1];
    if (!strcmp(way, "sessions") || !strcmp(way, "restart")) return sessions(*way == 'r'), puts("done") < 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE) return 2;
    if (!strcmp(way, "multiple")) in_threads(TALKERS, talk);
    if (!strcmp(way, "threads")) {
        for (int round = 0; round < 500; round++) in_threads(4, peek);
        pthread_barrier_init(&all_alive, NULL, MORE_THAN_THE_LANES);
        in_threads(MORE_THAN_THE_LANES, meet);
    }
    if (!strcmp(way, "fork")) fork_children(NULL), in_threads(1, fork_children);
    if (!strcmp(way, "spawn")) spawn(argv);
    if (!strcmp(way, "freed") || !strcmp(way, "misaligned")) poll_badly(*way == 'f');
    MPI_Finalize();
    return puts("done") < 0;
}
