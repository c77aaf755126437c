#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { float x, y, z; } V3;
typedef struct { V3 position, previous; } Knot;
typedef struct { int from, to; } Link;

enum { SIDE = 48 };
static Knot *knots;
static Link *links;
static long knot_count, link_count;

static V3 add(V3 a, V3 b) { return (V3){a.x + b.x, a.y + b.y, a.z + b.z}; }
static V3 sub(V3 a, V3 b) { return (V3){a.x - b.x, a.y - b.y, a.z - b.z}; }
static V3 scale(V3 a, float k) { return (V3){a.x * k, a.y * k, a.z * k}; }
static float length(V3 a) { return sqrtf(a.x * a.x + a.y * a.y + a.z * a.z); }

static void fall(Knot *knot) {
  V3 velocity = scale(sub(knot->position, knot->previous), 0.99f);
  knot->previous = knot->position;
  knot->position = add(add(knot->position, velocity), (V3){0, -0.01f, 0.001f});
}

static void tighten(Knot *a, Knot *b) {
  V3 offset = sub(b->position, a->position);
  V3 pull = scale(offset, 0.5f - 0.5f / length(offset));
  a->position = add(a->position, pull);
  b->position = sub(b->position, pull);
}

static void pin(Knot *knot, int x) { knot->position = (V3){x, 0, 0}; }

static void weave(void) {
  knots = calloc(SIDE * SIDE, sizeof(Knot));
  links = calloc(2 * SIDE * SIDE, sizeof(Link));
  for (int i = 0; i < SIDE * SIDE; i++) {
    V3 start = {i % SIDE, 0, i / SIDE};
    knots[knot_count++] = (Knot){start, start};
  }
  for (int i = SIDE; i < SIDE * SIDE; i++) links[link_count++] = (Link){i - SIDE, i};
  for (int x = 0; x < SIDE - 1; x++)
    for (int y = 0; y < SIDE; y++) links[link_count++] = (Link){y * SIDE + x, y * SIDE + x + 1};
}

int main(int argc, char **argv) {
  weave();
  for (long n = atol(argv[1]); n > 0; n--) {
    for (long i = 0; i < knot_count; i++) fall(&knots[i]);
    for (long pass = 0; pass < 4; pass++) {
      for (long i = 0; i < link_count; i++) tighten(&knots[links[i].from], &knots[links[i].to]);
      for (int x = 0; x < SIDE; x++) pin(&knots[x], x);
    }
  }
  printf("%.3f\n", length(knots[knot_count - 1].position));
}
