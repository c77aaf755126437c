#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 100 };
typedef struct { int a, b; } Wall;
static uint64_t seed = 1;

static long roll(long below) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (long)(seed >> 33) % below;
}

static void mix_up(Wall *walls, long count) {
  for (long i = 0; i < count; i++) {
    Wall wall = walls[i];
    long other = roll(i + 1);
    walls[i] = walls[other];
    walls[other] = wall;
  }
}

static int leader(int *parents, int here) {
  while (parents[here] != here) {
    parents[here] = parents[parents[here]];
    here = parents[here];
  }
  return here;
}

static bool join(int *parents, Wall wall) {
  int a = leader(parents, wall.a), b = leader(parents, wall.b);
  parents[a > b ? a : b] = a < b ? a : b;
  return a != b;
}

int main(int argc, char **argv) {
  long mazes = atol(argv[1]), rooms = SIDE * SIDE, count = 0, total = 0;
  Wall *walls = calloc(2 * rooms, sizeof(Wall));
  int *parents = calloc(rooms, sizeof(int));
  for (long room = 0; room < rooms; room++) {
    if (room % SIDE > 0) walls[count++] = (Wall){room, room - 1};
    if (room >= SIDE) walls[count++] = (Wall){room, room - SIDE};
  }
  for (long maze = 0; maze < mazes; maze++) {
    for (long room = 0; room < rooms; room++) parents[room] = room;
    mix_up(walls, count);
    for (long i = 0; i < count; i++)
      if (join(parents, walls[i])) total += i;
  }
  printf("%ld\n", total);
}
