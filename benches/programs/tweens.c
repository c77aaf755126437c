#include <stdio.h>
#include <stdlib.h>

typedef struct { enum { LINEAR, QUADRATIC, SMOOTH, BACK, STEPS } tag; union { float amount; int count; }; } Easing;
typedef struct { float from, to, elapsed, length; Easing easing; } Tween;

static float ease(Easing easing, float t) {
  switch (easing.tag) {
    case LINEAR: return t;
    case QUADRATIC: return t * t;
    case SMOOTH: return t * t * (3 - 2 * t);
    case BACK: return t * t * ((easing.amount + 1) * t - easing.amount);
    default: return (float)(int)(t * easing.count) / easing.count;
  }
}

static float blend(float from, float to, float t) { return from + (to - from) * t; }
static float value_of(Tween tween) { return blend(tween.from, tween.to, ease(tween.easing, tween.elapsed / tween.length)); }

static void turn_back(Tween *tween) {
  float from = tween->from;
  tween->from = tween->to;
  tween->to = from;
  tween->elapsed -= tween->length;
}

static void advance(Tween *tween, float dt) {
  tween->elapsed += dt;
  if (tween->elapsed >= tween->length) turn_back(tween);
}

static Easing easing_for(long i) {
  int tag = i / 7 % 5;
  return tag == BACK ? (Easing){tag, .amount = 1.7f} : (Easing){tag, .count = 8};
}

int main(int argc, char **argv) {
  long frames = atol(argv[1]), count = 2000, total = 0;
  Tween *tweens = calloc(count, sizeof(Tween));
  for (long i = 0; i < count; i++) tweens[i] = (Tween){i % 90, i * 7 % 400, 0, 0.5f + 0.125f * (i % 17), easing_for(i)};
  for (long frame = 0; frame < frames; frame++)
    for (long i = 0; i < count; i++) {
      advance(&tweens[i], 0.016f);
      total += (long)value_of(tweens[i]);
    }
  printf("%ld\n", total);
}
