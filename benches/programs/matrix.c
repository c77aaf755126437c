#include <stdio.h>
#include <stdlib.h>

static void add_product(double *sum, double *a, double *b, long n) {
  for (long i = 0; i < n; i++)
    for (long k = 0; k < n; k++) {
      double factor = a[i * n + k];
      for (long j = 0; j < n; j++) sum[i * n + j] += factor * b[k * n + j];
    }
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  long n = atol(argv[1]);
  double *a = calloc(n * n, sizeof *a), *b = calloc(n * n, sizeof *b);
  double *sum = calloc(n * n, sizeof *sum);
  for (long i = 0; i < n * n; i++) {
    a[i] = i % 7;
    b[i] = i % 5;
  }
  for (int turn = 0; turn < 40; turn++) add_product(sum, a, b, n);
  printf("%ld\n", (long)sum[77]);
}
