#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { uint64_t hash; int start, size; long count; } Entry;

static uint64_t seed = 88172645463325252;

static uint64_t next_random(void) {
  seed ^= seed << 13;
  seed ^= seed >> 7;
  seed ^= seed << 17;
  return seed;
}

static uint64_t hash_of(uint8_t *word, long size) {
  uint64_t hash = 0xcbf29ce484222325;
  for (long i = 0; i < size; i++) hash = (hash ^ word[i]) * 0x100000001b3;
  return hash;
}

static int same(uint8_t *a, long a_size, uint8_t *b, long b_size) {
  if (a_size != b_size) return 0;
  for (long i = 0; i < a_size; i++)
    if (a[i] != b[i]) return 0;
  return 1;
}

static void count_word(Entry *table, long capacity, uint8_t *text, long start, long end) {
  uint64_t hash = hash_of(text + start, end - start);
  long mask = capacity - 1;
  for (long index = hash >> 20 & mask;; index = (index + 1) & mask) {
    Entry *entry = &table[index];
    if (entry->count == 0) {
      *entry = (Entry){hash, start, end - start, 1};
      return;
    }
    if (entry->hash == hash && same(text + start, end - start, text + entry->start, entry->size)) {
      entry->count++;
      return;
    }
  }
}

int main(int argc, char **argv) {
  long n = atol(argv[1]), size = 0, start = 0, distinct = 0, squares = 0;
  uint8_t *text = calloc(n, 8);
  Entry *table = calloc(65536, sizeof(Entry));
  for (long word = 0; word < n; word++) {
    uint64_t bits = next_random(), letters = 2 + bits % 6;
    for (uint64_t i = 0; i < letters; i++) text[size++] = 'a' + (bits >> (8 + i * 2) & 3);
    text[size++] = ' ';
  }
  for (long i = 0; i < size; i++) {
    if (text[i] == ' ') {
      count_word(table, 65536, text, start, i);
      start = i + 1;
    }
  }
  for (long i = 0; i < 65536; i++) {
    if (table[i].count > 0) {
      distinct++;
      squares += table[i].count * table[i].count;
    }
  }
  printf("%ld %ld\n", distinct, squares);
}
