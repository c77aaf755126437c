#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WINDOW 32768
static int heads[16384], chain[WINDOW];

static long bucket(uint8_t *text, long position) {
  uint32_t word = text[position] | text[position + 1] << 8 | text[position + 2] << 16;
  return word * 2654435761u >> 18;
}

static void remember(uint8_t *text, long position) {
  long slot = bucket(text, position);
  chain[position % WINDOW] = heads[slot];
  heads[slot] = position;
}

static long common_length(uint8_t *text, long n, long a, long b) {
  long limit = n - b - 3 < 127 ? n - b - 3 : 127, size = 0;
  while (size < limit && text[a + size] == text[b + size]) size++;
  return size;
}

static long compress(uint8_t *text, long n, uint8_t *out) {
  long position = 0, size = 0;
  while (position < n) {
    long longest = 0, distance = 0;
    if (position + 3 < n) {
      long candidate = heads[bucket(text, position)];
      for (long i = 0; i < 16; i++) {
        if (candidate == 0 || position - candidate >= WINDOW) break;
        long length = common_length(text, n, candidate, position);
        if (length > longest) {
          longest = length;
          distance = position - candidate;
        }
        candidate = chain[candidate % WINDOW];
      }
      remember(text, position);
    }
    if (longest < 4) {
      out[size++] = text[position++];
    } else {
      out[size] = 128 + longest;
      out[size + 1] = distance;
      out[size + 2] = distance >> 8;
      size += 3;
      for (long i = 1; i < longest; i++) remember(text, position + i);
      position += longest;
    }
  }
  return size;
}

static void expand(uint8_t *packed, long n, uint8_t *out) {
  long position = 0, size = 0;
  while (position < n) {
    uint8_t byte = packed[position];
    if (byte < 128) {
      out[size++] = byte;
      position++;
    } else {
      long distance = packed[position + 1] | packed[position + 2] << 8;
      for (uint8_t i = 0; i < byte - 128; i++, size++) out[size] = out[size - distance];
      position += 3;
    }
  }
}

int main(int argc, char **argv) {
  long n = atol(argv[1]), wrong = 0;
  uint8_t *text = calloc(n, 1), *packed = calloc(n, 1), *unpacked = calloc(n, 1);
  uint32_t seed = 1, word = 0;
  for (long i = 0; i < n; i++) {
    if (i % 6 == 0) {
      seed = seed * 1664525 + 1013904223;
      word = seed >> 23;
    }
    word = word * 22695477 + 1;
    text[i] = 'a' + (word >> 16) % 20;
  }
  long size = compress(text, n, packed);
  expand(packed, size, unpacked);
  for (long i = 0; i < n; i++)
    if (text[i] != unpacked[i]) wrong++;
  printf("%ld %ld\n", size, wrong);
}
