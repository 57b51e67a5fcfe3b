/* Uses the functions of libc that the probe times, also in ways that fail, from a signal handler, a
   thread and a child. It prints every result and errno, which must be as without the probe. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) (errno = 77, result = (long)(call), printf("%s: %ld, errno %d\n", #call, result, errno))

enum { BY_THE_RANK = 300000, BY_A_THREAD = 5000, BY_A_CHILD = 70000 };
static int nowhere;

static void on_alarm(int signal) { (void)!write(nowhere, "x", 1), close(open("/dev/null", O_RDONLY)); }

static void *write_bytes(void *count) {
    FILE *file = fopen("uses_files.other", "w");
    for (long i = 0; i < (long)count; i++) fwrite("x", 1, 1, file);
    return fclose(file), NULL;
}

int main(int argc, char **argv) {
    long result;
    char text[100], *volatile nothing = NULL;
    double number = 0;
    pthread_t thread;
    MPI_Init(&argc, &argv);
    FILE *file = fopen("uses_files.txt", "w+");
    SHOW(fprintf(file, "%2$.3f %1$s %3$Lg\n", "one", 2.5, 3.5L) > 0);
    SHOW(fflush(file) + fflush(NULL));
    rewind(file);
    SHOW(fscanf(file, "%lf %9s", &number, text));
    SHOW(snprintf(text, 30, "%g %g %g %g %g %g %g %g %g %d", number, 2., 3., 4., 5., 6., 7., 8., 9., 10));
    puts(text);
    SHOW(write(-1, text, 1));
    SHOW(write(fileno(file), nothing, 1));
    SHOW(open(nothing, O_RDONLY));
    SHOW(fopen("/no/such/file", "r"));
    SHOW(fcntl(fileno(file), F_SETLKW, &(struct flock){F_WRLCK}));
    SHOW(fcntl(fileno(file), F_GETFD));
    SHOW(close(12345));
    SHOW(fclose(file));

    nowhere = open("/dev/null", O_WRONLY);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    file = fopen("uses_files.txt", "w");
    for (int i = 0; i < BY_THE_RANK; i++) fwrite("x", 1, 1, file), i % 16 ? 0 : MPI_Barrier(MPI_COMM_SELF);
    setitimer(ITIMER_REAL, &(struct itimerval){{0}}, NULL);
    fclose(file);
    pthread_create(&thread, NULL, write_bytes, (void *)BY_A_THREAD), pthread_join(thread, NULL);
    fflush(NULL);
    if (!fork()) write_bytes((void *)BY_A_CHILD), _exit(0);
    wait(NULL);
    return MPI_Finalize();
}
