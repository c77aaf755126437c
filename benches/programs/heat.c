#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 256 };

static void spread(float *to, float *from) {
  for (long y = 1; y < WIDTH - 1; y++)
    for (long x = 1; x < WIDTH - 1; x++) {
      long i = y * WIDTH + x;
      to[i] = 0.25f * (from[i - 1] + from[i + 1] + from[i - WIDTH] + from[i + WIDTH]);
    }
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  float *now = calloc(WIDTH * WIDTH, sizeof *now), *next = calloc(WIDTH * WIDTH, sizeof *next);
  for (long i = 0; i < WIDTH * WIDTH; i++) now[i] = i % 97;
  for (long turns = atol(argv[1]); turns > 0; turns--) {
    spread(next, now);
    spread(now, next);
  }
  printf("%.4f\n", now[30000]);
}
