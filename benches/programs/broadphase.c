#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 64 };
static const float CELL = 8;
typedef struct { float x, y, vx, vy; int next; } Disc;

static float bounced(float at, float speed) { return at + speed < CELL || at + speed >= CELL * (SIDE - 1) ? -speed : speed; }
static long cell_of(Disc disc) { return SIDE * (long)(disc.y / CELL) + (long)(disc.x / CELL); }
static float square(float x) { return x * x; }
static bool touch(Disc a, Disc b) { return square(a.x - b.x) + square(a.y - b.y) < 36; }

static void move(Disc *disc) {
  disc->vx = bounced(disc->x, disc->vx);
  disc->vy = bounced(disc->y, disc->vy);
  disc->x += disc->vx;
  disc->y += disc->vy;
}

static long touching(const Disc *discs, int first, Disc disc) {
  long count = 0;
  for (int other = first; other >= 0; other = discs[other].next)
    if (touch(disc, discs[other])) count++;
  return count;
}

static long pairs(Disc *discs, long disc_count, int *cells, long cell_count) {
  for (long i = 0; i < cell_count; i++) cells[i] = -1;
  long count = 0;
  for (long i = 0; i < disc_count; i++) {
    long cell = cell_of(discs[i]);
    for (long row = 0; row < 3; row++)
      for (long column = 0; column < 3; column++) count += touching(discs, cells[cell + SIDE * (row - 1) + column - 1], discs[i]);
    discs[i].next = cells[cell];
    cells[cell] = i;
  }
  return count;
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = 4000, total = 0;
  Disc *discs = calloc(count, sizeof(Disc));
  int *cells = calloc(SIDE * SIDE, sizeof(int));
  for (long i = 0; i < count; i++)
    discs[i] = (Disc){16 + i * 37 % 479, 16 + i * 91 % 467, 0.25f * (i % 13 - 6), 0.25f * (i % 11 - 5), -1};
  for (long frame = 0; frame < frames; frame++) {
    for (long i = 0; i < count; i++) move(&discs[i]);
    total += pairs(discs, count, cells, SIDE * SIDE);
  }
  printf("%ld\n", total);
}
