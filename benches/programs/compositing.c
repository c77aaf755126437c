#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { long width, height; uint8_t *pixels; } Image;

static Image pattern(long width, long height, long seed) {
  uint8_t *pixels = malloc(width * height);
  for (long i = 0; i < width * height; i++) pixels[i] = i * seed + i / width;
  return (Image){width, height, pixels};
}

static uint8_t *row(Image image, long y) { return image.pixels + y * image.width; }

static uint8_t blend(uint8_t under, uint8_t over, uint8_t alpha) {
  return (over * alpha + under * (255 - alpha)) / 255;
}

static void draw(Image target, Image sprite, Image mask, long left, long top) {
  for (long y = 0; y < sprite.height; y++) {
    uint8_t *to = row(target, top + y), *from = row(sprite, y), *alphas = row(mask, y);
    for (long x = 0; x < sprite.width; x++) to[left + x] = blend(to[left + x], from[x], alphas[x]);
  }
}

static int three(const uint8_t *pixels, long x) { return pixels[x - 1] + 2 * pixels[x] + pixels[x + 1]; }

static void blur(Image to, Image from) {
  for (long y = 1; y < from.height - 1; y++) {
    uint8_t *above = row(from, y - 1), *here = row(from, y), *below = row(from, y + 1), *out = row(to, y);
    for (long x = 1; x < from.width - 1; x++)
      out[x] = (three(above, x) + 2 * three(here, x) + three(below, x) + 8) >> 4;
  }
}

int main(int argc, char **argv) {
  Image front = pattern(640, 360, 3), back = pattern(640, 360, 5);
  Image sprite = pattern(300, 200, 7), mask = pattern(300, 200, 11);
  long frames = atol(argv[1]), total = 0;
  for (long frame = 0; frame < frames; frame++) {
    draw(front, sprite, mask, frame * 7 % 340, frame * 3 % 160);
    blur(back, front);
    Image shown = back;
    back = front;
    front = shown;
  }
  for (long i = 0; i < 640 * 360; i++) total += front.pixels[i];
  printf("%ld\n", total);
}
