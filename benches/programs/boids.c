#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { float x, y; } V2;
typedef struct { V2 position, velocity; } Boid;

#define SIGHT 40.0f
#define PERSONAL_SPACE 8.0f

static V2 add(V2 a, V2 b) { return (V2){a.x + b.x, a.y + b.y}; }
static V2 sub(V2 a, V2 b) { return (V2){a.x - b.x, a.y - b.y}; }
static V2 scale(V2 a, float k) { return (V2){a.x * k, a.y * k}; }
static float square_length(V2 a) { return a.x * a.x + a.y * a.y; }
static int within(V2 a, V2 b, float reach) { return square_length(sub(a, b)) < reach * reach; }

static V2 limit(V2 v, float most) {
  float length = sqrtf(square_length(v));
  return length > most ? scale(v, most / length) : v;
}

static float wrap(float x) { return x < 0 ? x + 500 : x >= 500 ? x - 500 : x; }

static V2 steer(Boid boid, const Boid *flock, long count) {
  V2 centre = {0}, heading = {0}, away = {0};
  long seen = 0;
  for (long i = 0; i < count; i++) {
    Boid other = flock[i];
    if (!within(boid.position, other.position, SIGHT)) continue;
    centre = add(centre, other.position);
    heading = add(heading, other.velocity);
    seen++;
    if (within(boid.position, other.position, PERSONAL_SPACE))
      away = add(away, sub(boid.position, other.position));
  }
  float share = 1 / (float)seen;
  V2 cohesion = scale(sub(scale(centre, share), boid.position), 0.005f);
  V2 alignment = scale(sub(scale(heading, share), boid.velocity), 0.05f);
  return add(add(cohesion, alignment), scale(away, 0.05f));
}

int main(int argc, char **argv) {
  long count = 400;
  Boid *flock = calloc(count, sizeof(Boid));
  float total = 0;
  for (long i = 0; i < count; i++) flock[i] = (Boid){{i * 37 % 500, i * 91 % 499}, {i % 5 - 2, i % 3 - 1}};
  for (long n = atol(argv[1]); n > 0; n--) {
    for (long i = 0; i < count; i++) {
      Boid boid = flock[i];
      V2 velocity = limit(add(boid.velocity, steer(boid, flock, count)), 3);
      V2 moved = add(boid.position, velocity);
      flock[i] = (Boid){{wrap(moved.x), wrap(moved.y)}, velocity};
    }
  }
  for (long i = 0; i < count; i++) total += flock[i].position.x;
  printf("%.2f\n", total);
}
