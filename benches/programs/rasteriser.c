#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { int x, y; float depth; } Point;

enum { WIDTH = 512, HEIGHT = 384 };
static uint32_t *colours, seed = 1;
static float *depths;

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

static int random_below(int below) {
  seed = seed * 1664525 + 1013904223;
  return (int)(seed >> 8) % below;
}

static Point near(int x, int y) {
  x += random_below(96);
  y += random_below(96);
  return (Point){x, y, 1 + random_below(1000)};
}

static int edge(Point a, Point b, int x, int y) { return (b.x - a.x) * (y - a.y) - (b.y - a.y) * (x - a.x); }

static uint32_t rgb(float r, float g, float b) {
  return (int)(r * 255) << 16 | (int)(g * 255) << 8 | (int)(b * 255);
}

static void plot(int x, int y, float depth, uint32_t colour) {
  int i = y * WIDTH + x;
  if (depth > depths[i]) {
    depths[i] = depth;
    colours[i] = colour;
  }
}

static void triangle(Point a, Point b, Point c) {
  int area = edge(a, b, c.x, c.y);
  if (area <= 0) return;
  float unit = 1 / (float)area;
  for (int y = min(min(a.y, b.y), c.y); y < max(max(a.y, b.y), c.y); y++) {
    for (int x = min(min(a.x, b.x), c.x); x < max(max(a.x, b.x), c.x); x++) {
      int u = edge(b, c, x, y), v = edge(c, a, x, y), w = edge(a, b, x, y);
      if (u >= 0 && v >= 0 && w >= 0) {
        float r = u * unit, g = v * unit, s = w * unit;
        plot(x, y, r * a.depth + g * b.depth + s * c.depth, rgb(r, g, s));
      }
    }
  }
}

int main(int argc, char **argv) {
  long count = atol(argv[1]), total = 0;
  colours = calloc(WIDTH * HEIGHT, sizeof(uint32_t));
  depths = calloc(WIDTH * HEIGHT, sizeof(float));
  for (long n = 0; n < count; n++) {
    if (n % 1000 == 0)
      for (long i = 0; i < WIDTH * HEIGHT; i++) depths[i] = 0;
    int x = random_below(WIDTH - 96), y = random_below(HEIGHT - 96);
    Point a = near(x, y), b = near(x, y), c = near(x, y);
    triangle(a, b, c);
  }
  for (long i = 0; i < WIDTH * HEIGHT; i++) total += colours[i];
  printf("%ld\n", total);
}
