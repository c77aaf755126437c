#include <stdio.h>
#include <stdlib.h>

static long count_flips(int *order, long n) {
  int stack[16] = {0};
  long flips = 0;
  for (long i = 0; i < n; i++) stack[i] = order[i];
  while (stack[0] != 0) {
    for (long low = 0, high = stack[0]; low < high; low++, high--) {
      int item = stack[low];
      stack[low] = stack[high];
      stack[high] = item;
    }
    flips++;
  }
  return flips;
}

int main(int argc, char **argv) {
  long n = atol(argv[1]), turns[16] = {0}, level = n, checksum = 0, most = 0;
  int order[16] = {0};
  for (long i = 0; i < n; i++) order[i] = i;
  for (long index = 0;; index++) {
    for (; level > 1; level--) turns[level - 1] = level;
    long flips = count_flips(order, n);
    most = most > flips ? most : flips;
    checksum += index % 2 == 0 ? flips : -flips;
    for (;; level++) {
      if (level == n) goto done;
      int first = order[0];
      for (long i = 0; i < level; i++) order[i] = order[i + 1];
      order[level] = first;
      if (--turns[level] > 0) break;
    }
  }
done:
  printf("%ld\nPfannkuchen(%ld) = %ld\n", checksum, n, most);
}
