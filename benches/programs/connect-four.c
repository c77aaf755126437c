#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef uint8_t Disc;
enum { EMPTY, RED, YELLOW };
typedef struct { Disc cells[7][6]; long heights[7]; } Board;

static const long order[7] = {3, 2, 4, 1, 5, 0, 6};
static long visited;

static long max(long a, long b) { return a > b ? a : b; }
static Disc rival(Disc disc) { return disc == RED ? YELLOW : RED; }
static bool inside(long x, long y) { return 0 <= x && x <= 6 && 0 <= y && y <= 5; }
static bool full(const Board *board, long x) { return board->heights[x] == 6; }
static bool holds(const Board *board, long x, long y, Disc disc) { return inside(x, y) && board->cells[x][y] == disc; }
static void drop_disc(Board *board, long x, Disc disc) { board->cells[x][board->heights[x]++] = disc; }
static void lift_disc(Board *board, long x) { board->cells[x][--board->heights[x]] = EMPTY; }

static long run(const Board *board, long x, long y, long dx, long dy, Disc disc) {
  long count = 0;
  while (holds(board, x + dx * (count + 1), y + dy * (count + 1), disc)) count++;
  return count;
}

static long line(const Board *board, long x, long dx, long dy, Disc disc) {
  long y = board->heights[x];
  return 1 + run(board, x, y, dx, dy, disc) + run(board, x, y, -dx, -dy, disc);
}

static long longest(const Board *board, long x, Disc disc) {
  return max(max(line(board, x, 1, 0, disc), line(board, x, 0, 1, disc)),
             max(line(board, x, 1, 1, disc), line(board, x, 1, -1, disc)));
}

static long search(Board *board, Disc disc, long depth, long best, long ceiling) {
  visited++;
  for (long i = 0; i < 7; i++) {
    long x = order[i];
    if (full(board, x)) continue;
    long score = longest(board, x, disc);
    if (score >= 4) return 100 + depth;
    if (depth > 0) {
      drop_disc(board, x, disc);
      score = -search(board, rival(disc), depth - 1, -ceiling, -best);
      lift_disc(board, x);
    }
    best = max(best, score);
    if (best >= ceiling) break;
  }
  return best;
}

int main(int argc, char **argv) {
  Board board = {0};
  long score = search(&board, RED, atol(argv[1]), -1000, 1000);
  printf("%ld %ld\n", score, visited);
}
