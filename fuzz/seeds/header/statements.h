typedef struct { int x : 5; float y[2]; } Pair;
static long calls;
static inline long next(void) { static int own = 2; return ++calls + own--; }
static inline long loops(long a, unsigned char b) {
  long sum = 0;
  for (int i = 0, k = 9; i < k; i++, k--) { if (i == b) continue; sum += i << k; }
  do b >>= 1; while (b && --a);
  while (sum > 100) sum /= next();
  return sum ? -sum : ~a % 7;
}
static inline int jumps(int a) {
  switch (a) { case 0: a++; case 'x': break; default: goto inside; }
  if (a > 3) goto end;
  for (; a < 9; a += 2) { inside: a ^= 1; }
end:
  return a;
}
static inline double places(Pair *p, const char text[], long (*f)(void)) {
  Pair copy __attribute__((aligned(32))) = *p, *q = &(Pair){1, {2}};
  struct { enum { A, B } which; } local = {B};
  copy.x += (*f)();
  q->y[1] *= ({ int t = *text++; t + local.which; });
  return (p - q) + __builtin_clz(copy.x) + __builtin_bswap16(text[1]) + __builtin_fabs(q->y[0]);
}
