/* Each CASE is called with many pairs of numbers, from Flan and from C. */
#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CASE(name) static inline long name(long a, long b)
#define TWICE(x) ((x) + (x))
#define LARGER(x, y) ({ __typeof__(x) first = (x), second = (y); first > second ? first : second; })

typedef struct { float x, y; } Vec;
typedef struct Node { struct Node *next; char name[6]; int value; } Node;
typedef struct { unsigned low : 3; int middle : 7; bool on : 1; union { short half; unsigned char bytes[2]; }; } Packed;
enum colour { RED, GREEN = 5, BLUE };

static const int primes[] = {2, 3, 5, 7, 11};
static const Vec axes[2] = {{1, 0}, {.y = 1}};
static const char *const words[] = {"zero", "one", "two"};
static const char greeting[8] = "hi\n";
static long calls;

static inline Vec vec(float x, float y) { return (Vec){x, y}; }
static inline int len(Vec v) { return v.x * v.x + v.y * v.y; }
static inline long next(void) { return ++calls; }
static inline long apply(long (*f)(long, long), long x) { return f ? (*f)(x, 2) + f(x, 3) : -1; }
static inline int total(const int numbers[], size_t count) {
  int sum = 0;
  while (count--) sum += *numbers++;
  return sum;
}

CASE(arithmetic) { return TWICE(a) * 3 - b / 5 + a % 7 + (a << (b & 7)) + (b >> 2) + (~a ^ b | 9) + -b; }
CASE(promotions) { uint8_t x = a; int8_t y = b; uint16_t z = x * y; return z + (x > y) + (x - 300u > 5) + (y >> 1); }
CASE(compound) { uint8_t x = a; short y = b; x += 200; x >>= 1; y *= 3; y /= 2u; x |= y; x *= 0.25; return x * 1000 + y; }
CASE(logic) { return !a + 2 * !!b + 4 * (a && b) + 8 * (a || b) + 16 * (a < b == b < 3) + (bool)a * 32; }
CASE(short_circuits) { int n = 0; if (a > 0 && n++ == 0 || (n += 10, b > 1)) n += 100; return n; }
CASE(counting) { long x = a++, y = --b; a += x--; bool flag = y; flag++; return a * 7 + b * 5 + x + y++ + flag; }
CASE(floats) { float x = a; double y = b; return x / 3 + y * 1e-3 + sqrt(fabs(y)) + 0.1f * 30 + (x < y ? .5 : 1.5); }
CASE(loops) {
  long sum = 0, i = 0;
  for (;;) if (++i > (a & 7)) break;
  for (int j = 0, k = 9; j < k; j++, k--) { if (j == b) continue; sum += j * k; }
  for (; i; ) sum += i--;
  do { if (i & 1) continue; sum ^= i; } while (++i < (b & 15));
  while (sum > 100) { sum /= 3; for (i = 0; ; i++) if (i > 2) break; }
  return sum + i;
}
CASE(switches) {
  long r = 0;
  for (int i = 0; i < 3; i++) {
    switch ((int)a + i) {
      case 0: r += 1;
      case 1: case 2: r += 10; break;
      default: r += 100; if (b > 2) continue;
      case -1: { long t = b; r += t; break; }
      case GREEN: switch (b) { case 1: return -5; case 3: break; } r *= 2; __attribute__((fallthrough));
      case 'a': r++;
    }
    r += 1000;
  }
  return r;
}
CASE(gotos) {
  long r = 0;
again:
  if (a < 0) goto done;
  for (int i = 0; i < 5; i++) if (i == b) goto skip;
  r += 50;
skip:
  if (++r < 3) goto again;
done:
  return r;
}
CASE(pointers) {
  int xs[6] = {1, 2, [4] = a}, *p = xs + 1, *end = &xs[6];
  *p++ += b; p[1] = 9; 2[xs] = *(p - 2);
  xs[xs[0]++]++;
  return total(xs, end - xs) + (p < end) + (end - p) * 1000 + ((char *)end - (char *)xs) + (p != NULL);
}
CASE(structs) {
  Node last = {0}, first = {&last, "ab", .value = a};
  Vec v = vec(a & 15, b & 15), *w = &(Vec){2, 3};
  first.next->value = b;
  v = a > 1 ? v : axes[b & 1];
  return first.value + (*first.next).value + first.name[1] + len(v) + vec(4, 5).y + w->x + sizeof first + offsetof(Node, value);
}
CASE(bit_fields) {
  Packed p = {a, b, a};
  p.half = b; p.low += 3; p.middle--;
  long stored = (p.low = a + 1);
  return p.low + p.middle * 10 + p.on * 10000 + p.bytes[1] + stored + (p.low - 9 < 0);
}
CASE(puns) { union { float real; uint32_t bits; } u; u.real = a; uint32_t v; memcpy(&v, &u, sizeof v); return v + (u.bits >> 31); }
CASE(chars) { char text[4] = {a, b}; char c = text[0]; const char *s = words[(a & 1) + 1]; return c + text[1] + s[1] + strlen(s) + "xyz"[b & 1] + greeting[2] + '\377'; }
CASE(tables) { enum colour c = a > 0 ? BLUE : RED; return primes[a & 3] + total(primes, 5) + c + sizeof(primes) / sizeof(*primes); }
CASE(statics) { static int count = 5; static const char digits[] = "0123"; calls += a & 1; return count++ + digits[b & 3] + next(); }
CASE(function_pointers) { return apply(b > 1 ? arithmetic : &logic, a) + apply(0, a); }
CASE(recursion) { return a <= 0 || a > 9 ? b : recursion(a - 1, b + a); }
CASE(builtins) {
  assert(a != 12345);
  if (__builtin_expect(a == 0, 0)) return __builtin_fabs(b);
  return __builtin_bswap32(a) + __builtin_bswap16(b) + __builtin_clzl(a) + __builtin_ctzll(a) * 100 + __builtin_popcount(b) + LARGER(a, b);
}
static inline long moves_calls(void) { calls += 10; return 1; }
CASE(compound_with_a_call) { calls = a; calls += moves_calls(); long *p = &calls; *p -= moves_calls(); return calls; }
static inline long apart(int first[], const long second[2], int *start) { return (first - start) * 100 + (second + 1 - second); }
CASE(array_parameters) { int xs[4]; long ys[2]; return apart(xs + (a & 3), ys, xs); }
typedef struct { int pair[2]; union { int whole; short part; }; struct { char text[4]; Vec at; } inner; int last; } Nest;
CASE(initialisers) {
  char braced[4] = {"abc"};
  int grid[2][2] = {1, a, b}, scalar = {7};
  Vec v = {5, 6};
  Nest flat = {1, 2, a, "xy", v, b}, named = {.part = 3, "q", .inner.at.y = 8, 9, .pair[1] = a, .whole = b};
  Nest again = {.inner = {"ab", {1, 2}}, .inner.text[1] = 'z'}, many[2] = {[1].last = 4, [0] = {{1}}};
  return braced[1] + grid[0][1] * 3 + grid[1][0] * 5 + grid[1][1] + scalar + flat.whole * 7 + flat.inner.text[1] + flat.inner.at.y
    + flat.last + named.whole * 11 + named.inner.text[0] + named.inner.at.y + named.last + named.pair[1]
    + again.inner.text[0] + again.inner.text[1] + again.inner.at.y + many[1].last + many[0].pair[0];
}
CASE(returns_after_a_label) { long r = a; if (b > 1) goto out; r++; out: r *= 2; return r; }
CASE(jumps_into_blocks) {
  long r = 0, i = 5;
  if (a == 1) goto in_loop;
  if (a == 2) goto in_else;
  if (a == 3) goto in_switch;
  if (a == 7) goto bare;
  r += 1000;
  for (i = 0; r += 2, i < 3; i++) {
    r += 10;
    if (r++ > b) { r += 100; in_loop: r *= 2; }
    else { r -= 7; in_else: r += 3; if (b == 2 && r < 50) goto in_loop; }
  }
  switch (r++ & 1) {
    case 0: r += 5; { r += 6; in_switch: r += 70; }
    case 1: r += 800; break;
    default: r = 0;
  }
  if (b == 3) bare: r += 9;
  return r + i;
}
#define SIGNATURE "\x89PNG"
CASE(bytes) { return (unsigned char)SIGNATURE[a & 3] + strlen("\xff\xfe"); }
CASE(aligned_locals) {
  char pad = a, x[3] __attribute__((aligned(64)));
  int y __attribute__((aligned(32)));
  x[2] = b; y = 4;
  return ((long)x & 63) + ((long)&y & 31) + pad + x[2] + y;
}
static _Thread_local long own;
long with_a_value = 3;
CASE(variables) { own += a; return own + with_a_value++; }
CASE(awkward_names) { long set = a, at = b, u8 = 1, Vec = 2, loop = 3; { long set = 9; at += set; } (void)loop; return set + at + u8 + Vec + loop; }
