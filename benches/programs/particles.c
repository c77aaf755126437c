#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { float x, y; } V2;
typedef struct { V2 position, velocity; float radius; } Disc;

#define DT 0.01f

static V2 add(V2 a, V2 b) { return (V2){a.x + b.x, a.y + b.y}; }
static V2 sub(V2 a, V2 b) { return (V2){a.x - b.x, a.y - b.y}; }
static V2 scale(V2 a, float k) { return (V2){a.x * k, a.y * k}; }
static float dot(V2 a, V2 b) { return a.x * b.x + a.y * b.y; }

static int collide(Disc *a, Disc *b) {
  V2 offset = sub(b->position, a->position);
  float square = dot(offset, offset), reach = a->radius + b->radius;
  if (square >= reach * reach || square == 0) return 0;
  float distance = sqrtf(square);
  V2 normal = scale(offset, 1.0f / distance);
  V2 apart = scale(normal, 0.5f * (reach - distance));
  float closing = dot(sub(a->velocity, b->velocity), normal);
  a->position = sub(a->position, apart);
  b->position = add(b->position, apart);
  if (closing > 0) {
    a->velocity = sub(a->velocity, scale(normal, closing * 0.95f));
    b->velocity = add(b->velocity, scale(normal, closing * 0.95f));
  }
  return 1;
}

static void move(Disc *disc) {
  disc->velocity = add(disc->velocity, scale((V2){0.0f, -9.8f}, DT));
  disc->position = add(disc->position, scale(disc->velocity, DT));
  if (disc->position.y < 0) disc->velocity.y = fabsf(disc->velocity.y);
  if (disc->position.x < 0) disc->velocity.x = fabsf(disc->velocity.x);
  if (disc->position.x > 20) disc->velocity.x = -fabsf(disc->velocity.x);
}

int main(int argc, char **argv) {
  long steps = atol(argv[1]), count = 200, contacts = 0;
  Disc *discs = calloc(count, sizeof(Disc));
  float height = 0;
  for (long i = 0; i < count; i++)
    discs[i] = (Disc){{i % 20, i / 20}, {i % 7 - 3, i % 3}, 0.3f + 0.05f * (i % 4)};
  for (long step = 0; step < steps; step++) {
    for (long i = 0; i < count; i++) {
      move(&discs[i]);
      for (long j = i + 1; j < count; j++)
        if (collide(&discs[i], &discs[j])) contacts++;
    }
  }
  for (long i = 0; i < count; i++) height += discs[i].position.y;
  printf("%ld %.3f\n", contacts, height);
}
