#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static double element(long i, long j) { return 1.0 / (double)((i + j) * (i + j + 1) / 2 + i + 1); }

static void times(double *out, double *v, long n) {
  for (long i = 0; i < n; i++) {
    double sum = 0;
    for (long j = 0; j < n; j++) sum += element(i, j) * v[j];
    out[i] = sum;
  }
}

static void times_transposed(double *out, double *v, long n) {
  for (long i = 0; i < n; i++) {
    double sum = 0;
    for (long j = 0; j < n; j++) sum += element(j, i) * v[j];
    out[i] = sum;
  }
}

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  double *u = calloc(n, 8), *v = calloc(n, 8), *scratch = calloc(n, 8), uv = 0, vv = 0;
  for (long i = 0; i < n; i++) u[i] = 1;
  for (long i = 0; i < 10; i++) {
    times(scratch, u, n);
    times_transposed(v, scratch, n);
    times(scratch, v, n);
    times_transposed(u, scratch, n);
  }
  for (long i = 0; i < n; i++) {
    uv += u[i] * v[i];
    vv += v[i] * v[i];
  }
  printf("%.9f\n", sqrt(uv / vv));
}
