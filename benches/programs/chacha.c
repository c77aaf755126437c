#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint32_t rotate(uint32_t x, uint32_t count) { return x << count | x >> (32 - count); }

static void quarter_round(uint32_t *x, long a, long b, long c, long d) {
  x[a] += x[b];
  x[d] = rotate(x[d] ^ x[a], 16);
  x[c] += x[d];
  x[b] = rotate(x[b] ^ x[c], 12);
  x[a] += x[b];
  x[d] = rotate(x[d] ^ x[a], 8);
  x[c] += x[d];
  x[b] = rotate(x[b] ^ x[c], 7);
}

static void block(uint32_t *state, uint32_t *out) {
  memcpy(out, state, 64);
  for (long i = 0; i < 10; i++) {
    quarter_round(out, 0, 4, 8, 12);
    quarter_round(out, 1, 5, 9, 13);
    quarter_round(out, 2, 6, 10, 14);
    quarter_round(out, 3, 7, 11, 15);
    quarter_round(out, 0, 5, 10, 15);
    quarter_round(out, 1, 6, 11, 12);
    quarter_round(out, 2, 7, 8, 13);
    quarter_round(out, 3, 4, 9, 14);
  }
  for (long i = 0; i < 16; i++) out[i] += state[i];
}

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  uint32_t state[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, 1, 2, 3, 4, 5, 6, 7, 8}, out[16], hash = 0;
  for (long turn = 0; turn < n; turn++) {
    block(state, out);
    state[12]++;
    for (long i = 0; i < 16; i++) hash = hash * 31 + out[i];
  }
  printf("%u\n", hash);
}
