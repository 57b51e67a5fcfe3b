/* Usage: spending WHAT [SECONDS]. Spends about that long, in a way whose right account is known.
   Work is a loop that watches the clock, so it lasts as long on any machine. With `SLEEP=1` it is a
   sleep, for more ranks than there are CPUs. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define IS(name) (!strcmp(what, name))
#define WORK(name)                                                           \
    __attribute__((noinline)) static void name(double seconds) {             \
        static volatile double name##_sum;                                   \
        if (sleeps) usleep(seconds * 1e6);                                   \
        else                                                                 \
            for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)     \
                for (int i = 0; i < 200; i++) name##_sum += 1;               \
        name##_sum = 0;                                                      \
    }

enum { LARGE = 4 << 20 };
static const char *what;
static int rank, size, sleeps;
static double one = 1;
static char *buffer;

WORK(common_work)
WORK(extra_work)

static void reduce(void) { MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD); }

/* With both neighbours of a row, on a communicator that numbers the ranks the other way round. */
static void exchange(int bytes, int polls) {
    static MPI_Comm row = MPI_COMM_NULL;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    int own = size - 1 - rank, count = 0, is_done = 0;
    if (row == MPI_COMM_NULL) MPI_Comm_split(MPI_COMM_WORLD, 0, own, &row);
    for (int other = own - 1; other <= own + 1; other += 2) {
        if (other < 0 || other == size) continue;
        MPI_Irecv(buffer + (other > own ? LARGE : 2 * LARGE), bytes, MPI_CHAR, other, 0, row, &requests[count++]);
        MPI_Isend(buffer, bytes, MPI_CHAR, other, 0, row, &requests[count++]);
    }
    while (polls && !is_done) {
        MPI_Testall(count, requests, &is_done, statuses);
        if (sleeps && !is_done) usleep(100);
    }
    if (!polls) MPI_Waitall(count, requests, statuses);
}

static void hand_out_tasks(double seconds) {
    MPI_Status status;
    int left = seconds / 0.01 * (size - 1), task;
    for (int workers = size - 1; rank == 0 && workers; workers -= task < 0) {
        MPI_Recv(&task, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        task = --left;
        MPI_Send(&task, 1, MPI_INT, status.MPI_SOURCE, 0, MPI_COMM_WORLD);
    }
    for (task = 0; rank && task >= 0; task >= 0 ? common_work(0.01) : (void)0)
        MPI_Sendrecv_replace(&task, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void write_through_mpi(double seconds) {
    static MPI_File file = MPI_FILE_NULL;
    if (file == MPI_FILE_NULL)
        MPI_File_open(MPI_COMM_WORLD, "spending.mpiio", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (seconds < 0) MPI_File_close(&file);
    if (!seconds) MPI_File_write_at_all(file, 8 * rank, &one, 1, MPI_DOUBLE, MPI_STATUS_IGNORE);
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        MPI_File_write_at(file, 64 * rank, buffer, 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
}

static void print_numbers(double seconds) {
    char text[64];
    FILE *file = fopen("spending.txt", "w");
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        for (int i = 0; i < 100; i++)
            if (IS("prints")) fprintf(file, "%.12g\n", end / (i + 1));
            else fwrite(text, 1, snprintf(text, sizeof text, "%.12g\n", end / (i + 1)), file);
    fclose(file);
}

static void scan_numbers(double seconds) {
    FILE *file = fopen("spending.in", "w+");
    for (int i = 1; i <= 1000; i++) fprintf(file, "%.12g\n", 1.0 / i);
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end; rewind(file))
        while (fscanf(file, "%lf", &one) == 1) continue;
    fclose(file);
}

/* Pairs of ranks that never meet before the end. In the second pair one has little to do. */
static void work_in_pairs(void) {
    static MPI_Comm pair = MPI_COMM_NULL;
    if (pair == MPI_COMM_NULL) MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &pair);
    common_work(rank == 2 ? 0.001 : 0.02);
    MPI_Barrier(pair);
}

/* Each takes about 20 ms. */
static void step(int number) {
    if (IS("even")) common_work(0.02);
    if (IS("uneven") || IS("uneven-then-writes")) common_work(0.005), rank ? (void)0 : extra_work(0.015);
    if (IS("wanders")) common_work(0.008), rank == number % size ? extra_work(0.012) : (void)0;
    if (IS("first-node")) common_work(rank < size / 2 ? 0.02 : 0.005);
    if (IS("chain") || IS("polls")) common_work(0.004), rank == 1 ? extra_work(0.016) : (void)0;
    if (IS("chain") || IS("polls")) return exchange(8, IS("polls"));
    /* The last rank works throughout, and nobody waits for it before the end. */
    if (IS("bystander") && rank == size - 1) return common_work(0.015);
    if (IS("bystander") && rank == 0) extra_work(0.018);
    for (int other = 1; IS("bystander") && other < size - 1; other++)
        if (rank == 0) MPI_Send(&one, 1, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
        else if (rank == other) MPI_Recv(&one, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("bystander")) return;
    /* One call in thousands is a long one, and all come from one line. */
    if (IS("bursts")) common_work(rank ? 0 : 0.018);
    for (int i = 0; IS("bursts") && i < 4000; i++) reduce();
    if (IS("large")) common_work(0.002);
    for (int i = 0; IS("large") && i < 20; i++) exchange(LARGE, 0);
    if ((IS("prints") || IS("formats")) && rank == 0) print_numbers(0.015);
    if (IS("prints") || IS("formats") || IS("mpi-io")) common_work(0.005);
    if (IS("mpi-io")) write_through_mpi(0.015);
    if (IS("uneven-then-writes")) return write_through_mpi(0);
    if (IS("scans") && rank == 0) scan_numbers(0.02);
    if (IS("pairs")) return work_in_pairs();
    for (int turn = 0; IS("turns") && turn < size; turn++, reduce())
        if (turn == rank) extra_work(0.02 / size);
    if (IS("scatters")) {
        MPI_Scatter(buffer, 1, MPI_DOUBLE, &one, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (rank) common_work(0.02);
        MPI_Gather(&one, 1, MPI_DOUBLE, buffer, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        return;
    }
    if (IS("locks")) {
        int file = open("spending.lock", O_CREAT | O_RDWR, 0644);
        flock(file, LOCK_EX), common_work(0.01), close(file);
        return;
    }
    reduce();
}

int main(int argc, char **argv) {
    double seconds = argc > 2 ? atof(argv[2]) : 2;
    what = argv[1], sleeps = getenv("SLEEP") != NULL;
    buffer = memset(malloc(3 * LARGE), 1, 3 * LARGE);
    if (IS("without-mpi")) return usleep(seconds * 1e6);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (IS("reads-first")) {
        int file = open(argv[0], O_RDONLY);
        for (double end = MPI_Wtime() + seconds / 20; MPI_Wtime() < end;) pread(file, buffer, 64, 0);
        what = "even";
    }
    if (IS("tasks")) hand_out_tasks(seconds);
    for (int number = 0; !IS("tasks") && number < seconds / 0.02; number++) step(number);
    if (IS("mpi-io") || IS("uneven-then-writes")) write_through_mpi(-1);
    return MPI_Finalize();
}
