/* Opens a library, and prints the nanoseconds that a call of each export takes in its best round. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { CALLS = 1000000, ROUNDS = 50 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double measure(int64_t (*export)(void *, int64_t), void *world) {
    double best = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int64_t n = 0; n < CALLS;) n = export(world, n);
        double taken = now() - start;
        best = taken < best ? taken : best;
    }
    return best / CALLS;
}

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    if (!library) return puts(dlerror());
    void *world = ((void *(*)(void))dlsym(library, "create"))();
    double add = measure(dlsym(library, "add"), world);
    printf("calls: %f %f\n", add, measure(dlsym(library, "score"), world));
}
