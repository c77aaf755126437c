#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { long width, height; int *greys; } Picture;

static int *pixel(Picture picture, long x, long y) { return &picture.greys[x + y * picture.width]; }
static bool inside(Picture picture, long x, long y) { return x >= 0 && x < picture.width && y < picture.height; }
static int nearest(int grey) { return 85 * (((grey < 0 ? 0 : grey > 255 ? 255 : grey) + 42) / 85); }

static void spread(Picture picture, long x, long y, int amount) {
  if (inside(picture, x, y)) *pixel(picture, x, y) += amount / 16;
}

static void dither(Picture picture) {
  for (long y = 0; y < picture.height; y++)
    for (long x = 0; x < picture.width; x++) {
      int old = *pixel(picture, x, y), lost = old - nearest(old);
      *pixel(picture, x, y) = nearest(old);
      spread(picture, x + 1, y, 7 * lost);
      spread(picture, x - 1, y + 1, 3 * lost);
      spread(picture, x, y + 1, 5 * lost);
      spread(picture, x + 1, y + 1, lost);
    }
}

static void paint(Picture picture, long frame) {
  for (long y = 0; y < picture.height; y++)
    for (long x = 0; x < picture.width; x++) *pixel(picture, x, y) = (x + 2 * y + frame) & 255;
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), total = 0;
  Picture picture = {320, 200, calloc(320 * 200, sizeof(int))};
  for (long frame = 0; frame < frames; frame++) {
    paint(picture, frame);
    dither(picture);
    for (long i = 0; i < 320 * 200; i++) total += picture.greys[i];
  }
  printf("%ld\n", total);
}
