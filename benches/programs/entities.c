#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { long count; float *xs, *speeds; int *healths; uint8_t *cooldowns; bool *poisoned; } World;

#define ARENA_WIDTH 1000.0f

static void spawn(World *world, long n) {
  long i = world->count++;
  world->xs[i] = n * 13 % 1000;
  world->speeds[i] = n % 41 - 20;
  world->healths[i] = 50 + n % 150;
  world->cooldowns[i] = n % 60;
  world->poisoned[i] = n % 3 == 0;
}

static int min(int a, int b) { return a < b ? a : b; }
static bool outside(float x) { return x < 0 || x > ARENA_WIDTH; }
static bool alive(int health) { return health > 0; }
static uint8_t count_down(uint8_t ticks) { return ticks == 0 ? 60 : ticks - 1; }

static void move(World *world, float dt) {
  for (long i = 0; i < world->count; i++) {
    world->xs[i] += world->speeds[i] * dt;
    world->speeds[i] = outside(world->xs[i]) ? -world->speeds[i] : world->speeds[i];
  }
}

static void recharge(World *world) {
  for (long i = 0; i < world->count; i++) world->cooldowns[i] = count_down(world->cooldowns[i]);
}

static void suffer(World *world) {
  for (long i = 0; i < world->count; i++) {
    int next = min(200, world->healths[i] + (world->poisoned[i] ? -3 : 1));
    world->healths[i] = next < -90 ? 200 : next;
  }
}

static long survivors(const World *world) {
  long count = 0;
  for (long i = 0; i < world->count; i++)
    if (alive(world->healths[i])) count++;
  return count;
}

int main(int argc, char **argv) {
  long room = 4000, total = 0;
  World world = {0, calloc(room, 4), calloc(room, 4), calloc(room, 4), calloc(room, 1), calloc(room, 1)};
  float sum = 0;
  for (long n = 0; n < room; n++) spawn(&world, n);
  for (long n = atol(argv[1]); n > 0; n--) {
    move(&world, 0.25f);
    recharge(&world);
    suffer(&world);
    total += survivors(&world) + world.cooldowns[7];
  }
  for (long i = 0; i < world.count; i++) sum += world.xs[i];
  printf("%ld %.1f\n", total, sum);
}
