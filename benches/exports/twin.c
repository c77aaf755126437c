#include <stdint.h>
#include <stdlib.h>

typedef struct {
    int64_t *scores, count;
} World;

World *create(void) {
    World *world = malloc(sizeof *world);
    *world = (World){calloc(16, sizeof(int64_t)), 16};
    return world;
}

int64_t add(World *world, int64_t n) { return n + 1; }

int64_t score(World *world, int64_t n) {
    if ((n & 15) >= world->count) abort();
    world->scores[n & 15]++;
    return n + 1;
}
