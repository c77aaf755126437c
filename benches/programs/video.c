#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { uint8_t r, g, b, a; } Pixel;

enum { WIDTH = 320, HEIGHT = 240 };

static uint8_t luma(Pixel p) { return (77 * p.r + 150 * p.g + 29 * p.b) >> 8; }
static int difference(uint8_t a, uint8_t b) { return abs(a - b); }

static void to_grey(uint8_t *grey, long count, const Pixel *picture) {
  for (long i = 0; i < count; i++) grey[i] = luma(picture[i]);
}

static void stretch(uint8_t *grey, long count) {
  uint8_t darkest = 255, lightest = 0;
  for (long i = 0; i < count; i++) {
    darkest = grey[i] < darkest ? grey[i] : darkest;
    lightest = grey[i] > lightest ? grey[i] : lightest;
  }
  int gain = 65280 / (1 + lightest - darkest);
  for (long i = 0; i < count; i++) grey[i] = (uint8_t)(grey[i] - darkest) * gain >> 8;
}

static int mismatch(const uint8_t *now, const uint8_t *before, long here, long there) {
  int total = 0;
  for (long y = 0; y < 16; y++)
    for (long x = 0; x < 16; x++) total += difference(now[here + y * WIDTH + x], before[there + y * WIDTH + x]);
  return total;
}

static int least_mismatch(const uint8_t *now, const uint8_t *before, long here) {
  int best = INT_MAX;
  for (long dy = -1; dy < 2; dy++)
    for (long dx = -1; dx < 2; dx++) {
      int own = mismatch(now, before, here, here + dy * WIDTH + dx);
      best = own < best ? own : best;
    }
  return best;
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = WIDTH * HEIGHT, total = 0;
  Pixel *film = calloc(2 * count, sizeof(Pixel));
  uint8_t *now = calloc(count, 1), *before = calloc(count, 1);
  for (long i = 0; i < 2 * count; i++) film[i] = (Pixel){i % 200, 30 + i % 171, i / 99, 255};
  for (long frame = 0; frame < frames; frame++) {
    to_grey(now, count, film + frame * 321 % count);
    stretch(now, count);
    for (long y = 16; y < HEIGHT - 16; y += 16)
      for (long x = 16; x < WIDTH - 16; x += 16) total += least_mismatch(now, before, y * WIDTH + x);
    uint8_t *shown = now;
    now = before;
    before = shown;
  }
  printf("%ld\n", total);
}
