#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { double x, y, z, vx, vy, vz, mass; } Body;

#define SOLAR_MASS (4.0 * M_PI * M_PI)
#define DAYS 365.24
static Body bodies[5];

static Body body(double x, double y, double z, double vx, double vy, double vz, double mass) {
  return (Body){x, y, z, vx * DAYS, vy * DAYS, vz * DAYS, mass * SOLAR_MASS};
}

static void set_up(void) {
  bodies[0] = body(0, 0, 0, 0, 0, 0, 1);
  bodies[1] = body(4.84143144246472082945e+00, -1.16032004402742839362e+00, -1.03622044471123109494e-01,
                   1.66007664274403694959e-03, 7.69901118419740425080e-03, -6.90460016972063023554e-05,
                   9.54791938424326609124e-04);
  bodies[2] = body(8.34336671824457987790e+00, 4.12479856412430479374e+00, -4.03523417114321381099e-01,
                   -2.76742510726862411081e-03, 4.99852801234917238946e-03, 2.30417297573763929463e-05,
                   2.85885980666130812119e-04);
  bodies[3] = body(1.28943695621391310164e+01, -1.51111514016986312525e+01, -2.23307578892655734000e-01,
                   2.96460137564761618037e-03, 2.37847173959480950187e-03, -2.96589568540237556131e-05,
                   4.36624404335156298062e-05);
  bodies[4] = body(1.53796971148509165498e+01, -2.59193146099879641146e+01, 1.79258772950371181757e-01,
                   2.68067772490389322511e-03, 1.62824170038242295431e-03, -9.51592254519715870971e-05,
                   5.15138902046611451304e-05);
  Body *sun = &bodies[0];
  for (long i = 1; i < 5; i++) {
    Body *b = &bodies[i];
    sun->vx -= b->vx * b->mass / SOLAR_MASS;
    sun->vy -= b->vy * b->mass / SOLAR_MASS;
    sun->vz -= b->vz * b->mass / SOLAR_MASS;
  }
}

static double energy(void) {
  double total = 0;
  for (long i = 0; i < 5; i++) {
    Body *a = &bodies[i];
    total += 0.5 * a->mass * (a->vx * a->vx + a->vy * a->vy + a->vz * a->vz);
    for (long j = i + 1; j < 5; j++) {
      Body *b = &bodies[j];
      double dx = a->x - b->x, dy = a->y - b->y, dz = a->z - b->z;
      total -= a->mass * b->mass / sqrt(dx * dx + dy * dy + dz * dz);
    }
  }
  return total;
}

static void advance(double dt) {
  for (long i = 0; i < 5; i++) {
    Body *a = &bodies[i];
    for (long j = i + 1; j < 5; j++) {
      Body *b = &bodies[j];
      double dx = a->x - b->x, dy = a->y - b->y, dz = a->z - b->z;
      double square = dx * dx + dy * dy + dz * dz;
      double pull = dt / (square * sqrt(square));
      a->vx -= dx * b->mass * pull;
      a->vy -= dy * b->mass * pull;
      a->vz -= dz * b->mass * pull;
      b->vx += dx * a->mass * pull;
      b->vy += dy * a->mass * pull;
      b->vz += dz * a->mass * pull;
    }
  }
  for (long i = 0; i < 5; i++) {
    Body *b = &bodies[i];
    b->x += dt * b->vx;
    b->y += dt * b->vy;
    b->z += dt * b->vz;
  }
}

int main(int argc, char **argv) {
  long steps = atol(argv[1]);
  set_up();
  printf("%.9f\n", energy());
  for (long i = 0; i < steps; i++) advance(0.01);
  printf("%.9f\n", energy());
}
