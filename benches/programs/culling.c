#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { float x, y, z; } V3;
typedef struct { V3 normal; float offset; } Plane;
typedef struct { V3 centre, extent; } Box;

static float dot(V3 a, V3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static V3 magnitudes(V3 a) { return (V3){fabsf(a.x), fabsf(a.y), fabsf(a.z)}; }
static float height_above(Plane plane, V3 point) { return dot(plane.normal, point) + plane.offset; }
static bool behind(Plane plane, Box box) { return height_above(plane, box.centre) < -dot(magnitudes(plane.normal), box.extent); }
static Plane facing(float angle, float lift, float offset) { return (Plane){{cosf(angle), lift, sinf(angle)}, offset}; }

static bool visible(const Plane *planes, long count, Box box) {
  for (long i = 0; i < count; i++)
    if (behind(planes[i], box)) return false;
  return true;
}

static long cull(int *shown, const Plane *planes, long plane_count, const Box *boxes, long count) {
  long kept = 0;
  for (long i = 0; i < count; i++)
    if (visible(planes, plane_count, boxes[i])) shown[kept++] = i;
  return kept;
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = 3000, total = 0;
  Box *boxes = calloc(count, sizeof(Box));
  int *shown = calloc(count, sizeof(int));
  for (long i = 0; i < count; i++) boxes[i] = (Box){{4 * (i % 50) - 100, i % 31 - 15, i / 15 - 100}, {1, 1 + i % 4, 2}};
  for (long frame = 0; frame < frames; frame++) {
    float angle = 0.01f * frame;
    Plane planes[] = {facing(angle, 0, -1), facing(angle + 3.1416f, 0, 90), facing(angle + 0.8f, 0, 0),
                      facing(angle - 0.8f, 0, 0), facing(angle, 2, 0), facing(angle, -2, 0)};
    long kept = cull(shown, planes, 6, boxes, count);
    for (long i = 0; i < kept; i++) total += shown[i];
  }
  printf("%ld\n", total);
}
