#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE 96
typedef struct { uint8_t cells[SIDE][SIDE]; } World;

static uint8_t neighbours(World *world, long y, long x) {
  long up = (y + SIDE - 1) % SIDE, down = (y + 1) % SIDE, left = (x + SIDE - 1) % SIDE, right = (x + 1) % SIDE;
  return world->cells[up][left] + world->cells[up][x] + world->cells[up][right] +
         world->cells[y][left] + world->cells[y][right] +
         world->cells[down][left] + world->cells[down][x] + world->cells[down][right];
}

static long generation(World *from, World *to) {
  long alive = 0;
  for (long y = 0; y < SIDE; y++) {
    for (long x = 0; x < SIDE; x++) {
      uint8_t around = neighbours(from, y, x);
      int lives = around == 3 || (around == 2 && from->cells[y][x] == 1);
      to->cells[y][x] = lives;
      alive += lives;
    }
  }
  return alive;
}

static World even, odd;

int main(int argc, char **argv) {
  long n = atol(argv[1]), total = 0;
  uint32_t seed = 1;
  for (long y = 0; y < SIDE; y++) {
    for (long x = 0; x < SIDE; x++) {
      seed = seed * 1664525 + 1013904223;
      even.cells[y][x] = seed >> 31;
    }
  }
  for (long i = 0; i < n / 2; i++) {
    total += generation(&even, &odd);
    total += generation(&odd, &even);
  }
  printf("%ld\n", total);
}
