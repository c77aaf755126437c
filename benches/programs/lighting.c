#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 256, HEIGHT = 128 };
typedef struct { float x, y, reach; } Lamp;

static float square(float x) { return x * x; }
static uint8_t shade(float light) { return (int)(255 * (light / (1 + light))); }
static Lamp lamp_at(long number, long frame) { return (Lamp){(31 * number + frame) % WIDTH, 16 * number, 30 + 5 * number}; }

static float glow(Lamp lamp, float x, float y) {
  float left = 1 - (square(x - lamp.x) + square(y - lamp.y)) / square(lamp.reach);
  return left > 0 ? square(left) : 0;
}

static void shine(float *row, long length, Lamp lamp, float y) {
  for (long x = 0; x < length; x++) row[x] += glow(lamp, (int)x, y);
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = WIDTH * HEIGHT, total = 0;
  float *light = calloc(count, sizeof(float));
  uint8_t *shades = calloc(count, 1);
  for (long frame = 0; frame < frames; frame++) {
    for (long i = 0; i < count; i++) light[i] = 0.1f;
    for (long number = 0; number < 8; number++)
      for (long y = 0; y < HEIGHT; y++) shine(light + y * WIDTH, WIDTH, lamp_at(number, frame), y);
    for (long i = 0; i < count; i++) shades[i] = shade(light[i]);
    for (long i = 0; i < count; i++) total += shades[i];
  }
  printf("%ld\n", total);
}
