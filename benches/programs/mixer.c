#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { int16_t *samples; long length, cursor; float volume, pan; } Voice;

enum { BLOCK = 512, VOICES = 16 };
static Voice voices[VOICES];
static float left[BLOCK], right[BLOCK];

static float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
static float to_float(int16_t sample) { return (float)sample / 32768; }
static int16_t to_sample(float level) { return (int16_t)(clamp(level, -1, 1) * 32767); }

static void accumulate(float *bus, long count, const int16_t *samples, float gain) {
  for (long i = 0; i < count; i++) bus[i] += gain * to_float(samples[i]);
}

static void play(Voice *voice) {
  const int16_t *samples = voice->samples + voice->cursor;
  accumulate(left, BLOCK, samples, voice->volume * (1 - voice->pan));
  accumulate(right, BLOCK, samples, voice->volume * voice->pan);
  voice->cursor = (voice->cursor + BLOCK) % voice->length;
}

static void interleave(int16_t *output) {
  for (long i = 0; i < BLOCK; i++) {
    output[2 * i] = to_sample(left[i]);
    output[2 * i + 1] = to_sample(right[i]);
  }
}

static long loudness(const int16_t *output, long count) {
  long total = 0;
  for (long i = 0; i < count; i++) total += labs(output[i]);
  return total;
}

static int16_t *saw_wave(long pitch, long length) {
  int16_t *samples = calloc(length, sizeof(int16_t));
  for (long i = 0; i < length; i++) samples[i] = i * pitch % 60000 - 30000;
  return samples;
}

int main(int argc, char **argv) {
  int16_t *output = calloc(2 * BLOCK, sizeof(int16_t));
  long total = 0;
  for (long v = 0; v < VOICES; v++) {
    long length = (3 + v) * BLOCK;
    voices[v] = (Voice){saw_wave(100 + v * 37, length), length, 0, 0.25f, (float)v / 16};
  }
  for (long n = atol(argv[1]); n > 0; n--) {
    for (long i = 0; i < BLOCK; i++) left[i] = right[i] = 0;
    for (long v = 0; v < VOICES; v++) play(&voices[v]);
    interleave(output);
    total += loudness(output, 2 * BLOCK);
  }
  printf("%ld\n", total);
}
