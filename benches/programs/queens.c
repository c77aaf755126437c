#include <stdio.h>
#include <stdlib.h>

static int safe(long *columns, long row, long column) {
  for (long earlier = 0; earlier < row; earlier++) {
    long gap = columns[earlier] - column;
    if (gap == 0 || (gap < 0 ? -gap : gap) == row - earlier) return 0;
  }
  return 1;
}

static long place(long *columns, long n, long row) {
  if (row == n) return 1;
  long ways = 0;
  for (long column = 0; column < n; column++) {
    if (safe(columns, row, column)) {
      columns[row] = column;
      ways += place(columns, n, row + 1);
    }
  }
  return ways;
}

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  printf("%ld\n", place(calloc(n, 8), n, 0));
}
