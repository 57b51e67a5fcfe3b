/* Uses the make-believe GPUs of tests/lab/gpus.sh as a program uses real ones: it opens their files,
   has a context on some, and runs kernels of 10 ms. A kernel is a sleep under the GPU's lock, so
   ranks on one GPU really take turns.

   gpu_work KERNELS [WORD...]
     by-rank    chooses its GPU by its rank on the node, and not the first that it sees
     stray      also has a context on the first
     unused     sleeps in the place of each kernel
     alone      only rank 0 runs kernels, and all meet at the end only
     apart      the ranks meet at the end only, for the emulator, where a barrier takes milliseconds
     spinning   its kernels move no memory
     card       opens the first network card */
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH(...) (snprintf(path, sizeof path, __VA_ARGS__), path)
struct context { unsigned pid; uint64_t memory; double busy_s, copying_s; };
static char path[128], **words;
static int is_amd;

static int has(const char *word) {
    for (char **each = words; *each; each++)
        if (!strcmp(*each, word)) return 1;
    return 0;
}

static void put(const char *name, long number) {
    int file = open(name, O_WRONLY | O_CREAT, 0644);
    dprintf(file, "%-12ld\n", number);
    close(file);
}

static int visible_gpus(int *gpus) {
    const char *listed = getenv(is_amd ? "ROCR_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
    int count = 0;
    for (char *entry = listed ? strtok(strdup(listed), ",") : NULL; entry; entry = strtok(NULL, ","))
        gpus[count++] = atoi(strncmp(entry, "GPU-5eed", 8) ? entry : entry + 8);
    for (; !listed && !access(PATH("/dev/lab/%d", count), F_OK); count++) gpus[count] = count;
    return count;
}

/* Mapped, since a rank that writes to a file would count as getting on whatever its GPU does. */
static struct context *make_context(int gpu, struct context *context) {
    int file = open(PATH("/dev/lab/%d/%d", gpu, getpid()), O_RDWR | O_CREAT, 0644);
    if (pwrite(file, context, sizeof *context, 0) < 0) abort();
    if (is_amd) {
        mkdir(PATH("/sys/class/kfd/kfd/proc/%d", getpid()), 0755);
        mkdir(PATH("/sys/class/kfd/kfd/proc/%d/queues", getpid()), 0755);
        mkdir(PATH("/sys/class/kfd/kfd/proc/%d/queues/%d", getpid(), gpu), 0755);
        put(PATH("/sys/class/kfd/kfd/proc/%d/vram_%d", getpid(), 7000 + gpu), context->memory);
        put(PATH("/sys/class/kfd/kfd/proc/%d/queues/%d/gpuid", getpid(), gpu), 7000 + gpu);
    }
    return mmap(NULL, sizeof *context, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void show_load(int gpu, int percent) {
    if (!is_amd) return;
    put(PATH("/sys/bus/pci/devices/0000:4%d:00.0/gpu_busy_percent", gpu + 1), percent);
    put(PATH("/sys/bus/pci/devices/0000:4%d:00.0/mem_busy_percent", gpu + 1), percent / 2);
}

int main(int argc, char **argv) {
    int rank, local, gpus[8], locks[8];
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local);
    words = argv, is_amd = !access("/dev/kfd", F_OK);

    int count = visible_gpus(gpus), own = has("by-rank") ? local % count : 0;
    open(is_amd ? "/dev/kfd" : "/dev/nvidia-uvm", O_RDONLY);
    for (int i = 0; i < count; i++)
        locks[i] = open(is_amd ? PATH("/dev/dri/renderD%d", 128 + gpus[i]) : PATH("/dev/nvidia%d", gpus[i]), O_RDONLY);
    if (has("card")) open("/dev/infiniband/uverbs0", O_RDONLY);
    if (has("stray") && own) make_context(gpus[0], &(struct context){getpid(), 400 << 20});
    struct context *context = make_context(gpus[own], &(struct context){getpid(), 3ull << 30});
    int works = !has("unused") && !(has("alone") && rank);

    if (works) show_load(gpus[own], 95);
    for (int kernel = atoi(argv[1]); kernel > 0 && !(has("alone") && rank); kernel--) {
        if (works) flock(locks[own], LOCK_EX);
        double began = MPI_Wtime();
        usleep(10000);
        context->busy_s += works * (MPI_Wtime() - began);
        context->copying_s = has("spinning") ? 0 : context->busy_s / 2;
        flock(locks[own], LOCK_UN);
        if (!has("alone") && !has("apart")) MPI_Barrier(MPI_COMM_WORLD);
    }
    if (works) show_load(gpus[own], 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
