/* With helper.c, the members of the libraries that fuzz/run makes. */
#include <stdio.h>

long helper(void), tentative;
extern int optind;
extern __thread long per_thread;
__attribute__((section("scores"), used)) static long score = 1;
extern long __start_scores[];

long work(void) {
  optind += 2;
  return fputs("x", stderr) + helper() + per_thread + tentative + *__start_scores;
}
