#include <stdio.h>
#include <stdlib.h>

typedef struct { long size; float *cells; } Grid;

static Grid smoke, spare, source;

static Grid grid(long size) { return (Grid){size, calloc(size * size, sizeof(float))}; }
static float cell(const Grid *g, long x, long y) { return g->cells[y * g->size + x]; }
static void set_cell(Grid *g, long x, long y, float value) { g->cells[y * g->size + x] = value; }
static float lerp(float a, float b, float t) { return a + (b - a) * t; }
static float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

static float around(const Grid *g, long x, long y) {
  return cell(g, x - 1, y) + cell(g, x + 1, y) + cell(g, x, y - 1) + cell(g, x, y + 1);
}

static void relax(Grid *to, const Grid *from, float rate) {
  for (long y = 1; y < to->size - 1; y++)
    for (long x = 1; x < to->size - 1; x++)
      set_cell(to, x, y, (cell(&source, x, y) + rate * around(from, x, y)) / (1 + 4 * rate));
}

static float sample(const Grid *g, float x, float y) {
  long column = x, row = y;
  float across = x - column;
  return lerp(lerp(cell(g, column, row), cell(g, column + 1, row), across),
              lerp(cell(g, column, row + 1), cell(g, column + 1, row + 1), across), y - row);
}

static void carry(Grid *to, const Grid *from) {
  float middle = to->size / 2, edge = to->size - 2;
  for (long y = 1; y < to->size - 1; y++)
    for (long x = 1; x < to->size - 1; x++)
      set_cell(to, x, y,
               sample(from, clamp(x + 0.02f * (y - middle), 0, edge), clamp(y - 0.02f * (x - middle), 0, edge)));
}

int main(int argc, char **argv) {
  float total = 0;
  smoke = grid(130), spare = grid(130), source = grid(130);
  for (long i = 0; i < 130 * 130; i++) source.cells[i] = 1;
  for (long n = atol(argv[1]); n > 0; n--) {
    set_cell(&source, 40, 60, 500);
    for (long i = 0; i < 10; i++) {
      relax(&spare, &smoke, 0.2f);
      relax(&smoke, &spare, 0.2f);
    }
    carry(&source, &smoke);
  }
  for (long i = 0; i < 130 * 130; i++) total += smoke.cells[i];
  printf("%.2f\n", total);
}
