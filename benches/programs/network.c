#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { long inputs, outputs; int8_t *weights; int *biases; } Layer;

enum { FEATURES = 768, HIDDEN = 256 };

static long weight(long i) { return i * i * 31 % 127 - 63; }

static Layer layer(long inputs, long outputs) {
  Layer made = {inputs, outputs, malloc(inputs * outputs), calloc(outputs, sizeof(int))};
  for (long i = 0; i < inputs * outputs; i++) made.weights[i] = weight(i);
  for (long i = 0; i < outputs; i++) made.biases[i] = i * 50;
  return made;
}

static uint8_t activate(int x) { return x < 0 ? 0 : x > 127 ? 127 : x; }

static void add_feature(int16_t *sums, long count, const int16_t *table, long feature) {
  const int16_t *column = table + feature * HIDDEN;
  for (long i = 0; i < count; i++) sums[i] += column[i];
}

static int dot(const int8_t *weights, const uint8_t *levels, long count) {
  int total = 0;
  for (long i = 0; i < count; i++) total += weights[i] * levels[i];
  return total;
}

static void forward(uint8_t *to, Layer layer, const uint8_t *from) {
  for (long i = 0; i < layer.outputs; i++)
    to[i] = activate((layer.biases[i] + dot(layer.weights + i * layer.inputs, from, layer.inputs)) >> 6);
}

int main(int argc, char **argv) {
  int16_t *table = calloc(FEATURES * HIDDEN, sizeof(int16_t)), *sums = calloc(HIDDEN, sizeof(int16_t));
  uint8_t *levels = malloc(HIDDEN), *thoughts = malloc(32);
  Layer middle = layer(HIDDEN, 32), top = layer(32, 1);
  long positions = atol(argv[1]), total = 0;
  for (long i = 0; i < FEATURES * HIDDEN; i++) table[i] = weight(i);
  for (long position = 0; position < positions; position++) {
    for (long i = 0; i < HIDDEN; i++) sums[i] = 0;
    for (long piece = 0; piece < 24; piece++) add_feature(sums, HIDDEN, table, (position * 7 + piece * 31) % FEATURES);
    for (long i = 0; i < HIDDEN; i++) levels[i] = activate(sums[i]);
    forward(thoughts, middle, levels);
    total += dot(top.weights, thoughts, 32);
  }
  printf("%ld\n", total);
}
