// A thread that calls a function every so often, as an audio driver does.
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static pthread_t thread;
static void (*callback)(void);
static atomic_bool is_running;
static atomic_long calls, longest;
static long interval;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *tick(void *unused) {
    while (is_running) {
        long start = now();
        callback();
        long taken = now() - start;
        if (taken > longest) longest = taken;
        calls++;
        if (interval > 0) nanosleep(&(struct timespec){0, interval}, NULL);
    }
    return unused;
}

void ticker_start(void (*function)(void), long nanoseconds) {
    callback = function;
    interval = nanoseconds;
    is_running = 1;
    pthread_create(&thread, NULL, tick, NULL);
}

// Gives how many calls there were.
long ticker_stop(void) {
    is_running = 0;
    pthread_join(thread, NULL);
    return atomic_exchange(&calls, 0);
}

// Gives the nanoseconds of the longest call since the last time.
long ticker_longest(void) { return atomic_exchange(&longest, 0); }
