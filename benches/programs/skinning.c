#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { float x, y, z, w; } V4;
typedef struct { V4 a, b, c, d; } M4;
typedef struct { V4 rest; uint8_t bones[4]; float weights[4]; } Vertex;

static M4 pose[32];

static V4 add(V4 a, V4 b) { return (V4){a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
static V4 scale(V4 a, float k) { return (V4){a.x * k, a.y * k, a.z * k, a.w * k}; }

static V4 transform(const M4 *m, V4 v) {
  return add(add(scale(m->a, v.x), scale(m->b, v.y)), add(scale(m->c, v.z), scale(m->d, v.w)));
}

static M4 compose(const M4 *m, M4 n) {
  return (M4){transform(m, n.a), transform(m, n.b), transform(m, n.c), transform(m, n.d)};
}

static M4 joint(float angle) {
  return (M4){{cosf(angle), sinf(angle), 0, 0}, {-sinf(angle), cosf(angle), 0, 0}, {0, 0, 1, 0}, {0, 1, 0, 1}};
}

static void animate(float time) {
  pose[0] = joint(time);
  for (long i = 1; i < 32; i++) pose[i] = compose(&pose[i - 1], joint(time / (float)(i + 8)));
}

static V4 skin(const Vertex *vertex) {
  V4 position = {0};
  for (long k = 0; k < 4; k++)
    position = add(position, scale(transform(&pose[vertex->bones[k]], vertex->rest), vertex->weights[k]));
  return position;
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = 5000;
  Vertex *mesh = calloc(count, sizeof(Vertex));
  V4 *skinned = calloc(count, sizeof(V4));
  double total = 0;
  for (long i = 0; i < count; i++)
    mesh[i] = (Vertex){{i % 10, i % 7, i % 3, 1}, {i % 32, i % 29, i % 13, i % 5}, {0.4f, 0.3f, 0.2f, 0.1f}};
  for (long frame = 0; frame < frames; frame++) {
    animate(0.01f * (float)frame);
    for (long i = 0; i < count; i++) skinned[i] = skin(&mesh[i]);
    total += skinned[frame * 31 % 5000].y;
  }
  printf("%.3f\n", total);
}
