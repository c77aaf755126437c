#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { char *letters; long length; } Word;

static Word strand(uint32_t state) {
  Word word = {malloc(300), 300};
  for (long i = 0; i < word.length; i++) {
    state = state * 1664525 + 1013904223;
    word.letters[i] = "acgt"[state >> 30];
  }
  return word;
}

static int min(int a, int b) { return a < b ? a : b; }
static int cost(char a, char b) { return a == b ? 0 : 1; }
static int best(int deleted, int inserted, int replaced) { return min(min(deleted + 1, inserted + 1), replaced); }

static void next_row(int *row, const int *above, char letter, Word word) {
  row[0] = above[0] + 1;
  for (long j = 0; j < word.length; j++)
    row[j + 1] = best(above[j + 1], row[j], above[j] + cost(letter, word.letters[j]));
}

static long distance(Word a, Word b) {
  int *above = calloc(b.length + 1, sizeof(int)), *row = calloc(b.length + 1, sizeof(int));
  for (long j = 0; j <= b.length; j++) above[j] = j;
  for (long i = 0; i < a.length; i++) {
    next_row(row, above, a.letters[i], b);
    int *done = row;
    row = above;
    above = done;
  }
  long result = above[b.length];
  free(above);
  free(row);
  return result;
}

int main(int argc, char **argv) {
  long count = atol(argv[1]), total = 0;
  Word *strands = calloc(count, sizeof(Word));
  for (long i = 0; i < count; i++) strands[i] = strand(i);
  for (long i = 0; i < count; i++)
    for (long j = 0; j < count; j++) total += distance(strands[i], strands[j]);
  printf("%ld\n", total);
}
