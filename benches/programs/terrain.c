#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static uint32_t scramble(uint32_t x) {
  uint32_t mixed = (x ^ x >> 15) * 0x2c1b3c6d;
  return mixed ^ mixed >> 12;
}

static float lattice(int x, int y) {
  return (float)(int)(scramble((uint32_t)x * 374761393 + (uint32_t)y * 668265263) & 0xffff) / 65536;
}

static float lerp(float a, float b, float t) { return a + (b - a) * t; }
static float smooth(float t) { return t * t * (3 - 2 * t); }

static float noise(float x, float y) {
  int column = floorf(x), row = floorf(y);
  float across = smooth(x - floorf(x));
  return lerp(lerp(lattice(column, row), lattice(column + 1, row), across),
              lerp(lattice(column, row + 1), lattice(column + 1, row + 1), across), smooth(y - floorf(y)));
}

static void add_octave(float *heights, int count, int y, float frequency, float weight) {
  for (int x = 0; x < count; x++) heights[x] += weight * noise(x * frequency, y * frequency);
}

static int is_land(float height) { return height > 0.5f; }

int main(int argc, char **argv) {
  long size = atol(argv[1]), land = 0;
  float *heights = calloc(size, sizeof(float));
  for (int y = 0; y < size; y++) {
    for (long x = 0; x < size; x++) heights[x] = 0;
    for (int octave = 0; octave < 5; octave++)
      add_octave(heights, size, y, 0.02f * (1 << octave), 0.5f / (1 << octave));
    for (long x = 0; x < size; x++)
      if (is_land(heights[x])) land++;
  }
  printf("%ld\n", land);
}
