#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { int cost, cell; } Visit;
typedef struct { Visit *items; long size; } Heap;

static const long step_x[4] = {1, -1, 0, 0}, step_y[4] = {0, 0, 1, -1};

static void heap_push(Heap *heap, Visit visit) {
  long hole = heap->size++;
  while (hole > 0) {
    long parent = (hole - 1) / 2;
    if (heap->items[parent].cost <= visit.cost) break;
    heap->items[hole] = heap->items[parent];
    hole = parent;
  }
  heap->items[hole] = visit;
}

static Visit heap_pop(Heap *heap) {
  heap->size--;
  Visit least = heap->items[0], last = heap->items[heap->size];
  long hole = 0;
  for (;;) {
    long child = hole * 2 + 1;
    if (child >= heap->size) break;
    if (child + 1 < heap->size && heap->items[child + 1].cost < heap->items[child].cost) child++;
    if (last.cost <= heap->items[child].cost) break;
    heap->items[hole] = heap->items[child];
    hole = child;
  }
  heap->items[hole] = last;
  return least;
}

static void search(uint8_t *costs, int *best, Heap *heap, long n, long start) {
  for (long i = 0; i < n * n; i++) best[i] = INT32_MAX;
  best[start] = 0;
  heap_push(heap, (Visit){0, start});
  while (heap->size > 0) {
    Visit visit = heap_pop(heap);
    long cell = visit.cell;
    if (visit.cost > best[cell]) continue;
    for (long way = 0; way < 4; way++) {
      long x = cell % n + step_x[way], y = cell / n + step_y[way];
      if (0 <= x && x < n && 0 <= y && y < n) {
        long next = y * n + x;
        int cost = visit.cost + costs[next];
        if (cost < best[next]) {
          best[next] = cost;
          heap_push(heap, (Visit){cost, next});
        }
      }
    }
  }
}

int main(int argc, char **argv) {
  long n = atol(argv[1]);
  uint8_t *costs = calloc(n * n, 1);
  int *best = calloc(n * n, 4);
  Heap heap = {calloc(n * n, sizeof(Visit)), 0};
  uint32_t seed = 1;
  for (long i = 0; i < n * n; i++) {
    seed = seed * 1664525 + 1013904223;
    costs[i] = 1 + (seed >> 16) % 9;
  }
  for (long turn = 0; turn < 4; turn++) {
    search(costs, best, &heap, n, turn * (n * n / 5));
    printf("%d\n", best[n * n - 1]);
  }
}
