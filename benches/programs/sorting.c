#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void insertion_sort(int *xs, long n) {
  for (long i = 1; i < n; i++) {
    int item = xs[i];
    long hole = i;
    for (; hole > 0 && xs[hole - 1] > item; hole--) xs[hole] = xs[hole - 1];
    xs[hole] = item;
  }
}

static void quicksort(int *xs, long n) {
  if (n < 16) {
    insertion_sort(xs, n);
    return;
  }
  int pivot = xs[n / 2];
  long low = 0, high = n - 1;
  while (low <= high) {
    while (xs[low] < pivot) low++;
    while (xs[high] > pivot) high--;
    if (low <= high) {
      int item = xs[low];
      xs[low++] = xs[high];
      xs[high--] = item;
    }
  }
  quicksort(xs, high + 1);
  quicksort(xs + low, n - low);
}

static void merge_sort(int *xs, long n, int *scratch) {
  if (n < 2) return;
  long middle = n / 2, left = 0, right = middle;
  merge_sort(xs, middle, scratch);
  merge_sort(xs + middle, n - middle, scratch);
  for (long i = 0; i < middle; i++) scratch[i] = xs[i];
  for (long size = 0; left < middle; size++) {
    if (right < n && xs[right] < scratch[left]) xs[size] = xs[right++];
    else xs[size] = scratch[left++];
  }
}

static uint32_t hash_of(int *xs, long n) {
  uint32_t hash = 0;
  for (long i = 0; i < n; i++) hash = hash * 31 + xs[i];
  return hash;
}

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  int *a = calloc(n, 4), *b = calloc(n, 4);
  uint32_t seed = 1;
  for (long i = 0; i < n; i++) {
    seed = seed * 1664525 + 1013904223;
    b[i] = a[i] = seed >> 4;
  }
  quicksort(a, n);
  merge_sort(b, n, calloc(n, 4));
  printf("%u %u\n", hash_of(a, n), hash_of(b, n));
}
