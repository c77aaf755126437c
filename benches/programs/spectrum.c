#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { double re, im; } Complex;

enum { BITS = 10, SIZE = 1 << BITS };
static Complex roots[SIZE / 2];

static Complex add(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
static Complex sub(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
static Complex mul(Complex a, Complex b) { return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
static double power(Complex a) { return a.re * a.re + a.im * a.im; }

static long mirrored(long index) {
  long result = 0;
  for (long bit = 0; bit < BITS; bit++) result = result << 1 | (index >> bit & 1);
  return result;
}

static void butterfly(Complex *low, Complex *high, Complex root) {
  Complex turned = mul(*high, root);
  *high = sub(*low, turned);
  *low = add(*low, turned);
}

static void transform(Complex *bins, const double *signal) {
  for (long i = 0; i < SIZE; i++) bins[mirrored(i)] = (Complex){signal[i], 0};
  for (long level = 0; level < BITS; level++) {
    long half = 1L << level, stride = SIZE >> (level + 1);
    for (long start = 0; start < SIZE; start += 2 * half)
      for (long k = 0; k < half; k++) butterfly(&bins[start + k], &bins[start + k + half], roots[k * stride]);
  }
}

int main(int argc, char **argv) {
  double *signal = calloc(2 * SIZE, sizeof(double)), total = 0;
  Complex *bins = calloc(SIZE, sizeof(Complex));
  long windows = atol(argv[1]);
  for (long k = 0; k < SIZE / 2; k++) {
    double angle = -2 * M_PI * k / SIZE;
    roots[k] = (Complex){cos(angle), sin(angle)};
  }
  for (long i = 0; i < 2 * SIZE; i++) signal[i] = (double)(i * i % 97) / 97;
  for (long n = 0; n < windows; n++) {
    transform(bins, signal + n % SIZE);
    total += power(bins[1 + n % 500]);
  }
  printf("%.3f\n", total);
}
