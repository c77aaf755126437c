#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int inside(double cr, double ci) {
  double zr = 0, zi = 0, rr = 0, ii = 0;
  for (long i = 0; i < 50; i++) {
    zi = 2.0 * zr * zi + ci;
    zr = rr - ii + cr;
    rr = zr * zr;
    ii = zi * zi;
    if (rr + ii > 4.0) return 0;
  }
  return 1;
}

int main(int argc, char **argv) {
  long n = atol(argv[1]), total = 0;
  uint32_t hash = 0;
  for (long y = 0; y < n; y++) {
    double ci = 2.0 * y / n - 1.0;
    uint8_t bits = 0;
    for (long x = 0; x < n; x++) {
      uint8_t bit = inside(2.0 * x / n - 1.5, ci);
      total += bit;
      bits = bits << 1 | bit;
      if (x % 8 == 7) hash = hash * 31 + bits;
    }
  }
  printf("%ld %u\n", total, hash);
}
