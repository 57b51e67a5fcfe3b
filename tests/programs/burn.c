/* burn SECONDS: uses that much CPU time, and no MPI. */
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    volatile double x = argc;
    while (clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        for (int i = 0; i < 100000; i++) x = x * 1.0000001 + 1e-9;
    return 0;
}
