#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { double x, y, z; } V;
typedef struct { V origin, direction; } Ray;
typedef struct { V centre; double radius; V colour; double shine; } Sphere;
typedef struct { double distance; long sphere; } Hit;

static Sphere spheres[10];

static V add(V a, V b) { return (V){a.x + b.x, a.y + b.y, a.z + b.z}; }
static V sub(V a, V b) { return (V){a.x - b.x, a.y - b.y, a.z - b.z}; }
static V scale(V a, double k) { return (V){a.x * k, a.y * k, a.z * k}; }
static double dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static V unit(V a) { return scale(a, 1.0 / sqrt(dot(a, a))); }

static double distance_to(Sphere *sphere, Ray ray) {
  V offset = sub(sphere->centre, ray.origin);
  double along = dot(offset, ray.direction);
  double gap = along * along - dot(offset, offset) + sphere->radius * sphere->radius;
  return gap < 0 ? -1.0 : along - sqrt(gap);
}

static Hit nearest(Ray ray) {
  Hit hit = {1e30, -1};
  for (long i = 0; i < 10; i++) {
    double distance = distance_to(&spheres[i], ray);
    if (distance > 1e-6 && distance < hit.distance) hit = (Hit){distance, i};
  }
  return hit;
}

static V trace(Ray ray, long depth) {
  Hit hit = nearest(ray);
  if (hit.sphere < 0) return scale((V){0.4, 0.6, 0.9}, 0.5 * (ray.direction.y + 1.0));
  Sphere *sphere = &spheres[hit.sphere];
  V point = add(ray.origin, scale(ray.direction, hit.distance));
  V normal = unit(sub(point, sphere->centre));
  V light = unit(sub((V){5.0, 9.0, -3.0}, point));
  double facing = dot(normal, light);
  V colour = scale(sphere->colour, 0.1);
  if (facing > 0 && nearest((Ray){point, light}).sphere < 0) colour = add(colour, scale(sphere->colour, facing));
  if (depth > 0) {
    V bounce = sub(ray.direction, scale(normal, 2.0 * dot(ray.direction, normal)));
    colour = add(colour, scale(trace((Ray){point, bounce}, depth - 1), sphere->shine));
  }
  return colour;
}

static uint32_t level(double x) { return 255.0 * (x > 1.0 ? 1.0 : x); }

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  uint32_t hash = 0;
  spheres[9] = (Sphere){{0.0, -1001.0, 5.0}, 1000.0, {0.6, 0.6, 0.5}, 0.2};
  for (long i = 0; i < 9; i++) {
    double column = i % 3, row = i / 3;
    spheres[i] = (Sphere){{2.0 * column - 2.0, 0.9 * row - 0.3, 4.0 + 1.5 * row}, 0.7, {0.4 * column, 0.4 * row, 0.5}, 0.5};
  }
  for (long y = 0; y < n; y++) {
    for (long x = 0; x < n; x++) {
      V towards = {(double)x / n - 0.5, 0.5 - (double)y / n, 0.8};
      Ray ray = {{0.0, 0.5, 0.0}};
      ray.direction = unit(towards);
      V colour = trace(ray, 4);
      hash = hash * 31 + level(colour.x) + (level(colour.y) << 8) + (level(colour.z) << 16);
    }
  }
  printf("%u\n", hash);
}
