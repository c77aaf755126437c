#include <stdlib.h>

__thread long per_thread = 3;
static long one(void) { return 1; }
static void *choose(void) { return one; }
long helper(void) __attribute__((ifunc("choose")));
__attribute__((constructor(101))) static void start(void) { srand(per_thread); }
