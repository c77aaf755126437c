// What C and C++ libraries do to the code that they call.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>
#include <xmmintrin.h>

typedef void (*Callback)();

static jmp_buf *landing;
static bool throws;

// The buffer is never written, so abandoned frames stay intact inside it.
__attribute__((noinline)) static void call_below_buffer(Callback callback) {
    char buffer[1 << 14];
    callback();
    asm volatile("" : : "r"(buffer));
}

static ucontext_t home, fibers[2];
static int running;

extern "C" {
void use_exceptions(bool yes) { throws = yes; }

void escape() {
    if (throws) throw 1;
    longjmp(*landing, 1);
}

// Calls `body`, which may escape, and then `after`, from the same depth or from further down.
void attempt(Callback body, Callback after, bool deeper) {
    jmp_buf here, *outer = landing;
    landing = &here;
    try {
        if (!setjmp(here)) body();
    } catch (int) {
    }
    landing = outer;
    if (after) deeper ? call_below_buffer(after) : after();
    asm volatile("");
}

void attempt_often(Callback body, long count) {
    while (count--) attempt(body, nullptr, false);
}

void call(Callback callback) { call_below_buffer(callback); }

void fiber_resume(int index) { swapcontext(&home, &fibers[running = index]); }
void fiber_yield() { swapcontext(&fibers[running], &home); }

void fiber_start(int index, Callback body) {
    static char *stacks[2] = {(char *)malloc(1 << 20), (char *)malloc(1 << 20)};
    getcontext(&fibers[index]);
    fibers[index].uc_stack = {stacks[index], 0, 1 << 20};
    fibers[index].uc_link = &home;
    makecontext(&fibers[index], body, 0);
    fiber_resume(index);
}

// A scheduler: no Flan code runs between one fiber's turn and the next's.
void fiber_pair(Callback first, Callback second) {
    fiber_start(0, first);
    fiber_start(1, second);
    fiber_resume(0);
    fiber_resume(1);
}

void on_thread(Callback body) {
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *body) { return ((Callback)body)(), body; }, (void *)body);
    pthread_join(thread, nullptr);
}

// Gives the process a signal that this thread has blocked, and takes it a little later.
int signal_self(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(SIG_BLOCK, &set, nullptr);
    kill(getpid(), number);
    usleep(50000);
    sigwait(&set, &number);
    sigprocmask(SIG_UNBLOCK, &set, nullptr);
    return number;
}

void on_signal(Callback handler) { signal(SIGUSR2, (void (*)(int))handler); }

void write_to_broken_pipe() {
    int ends[2];
    if (pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1)) close(ends[1]);
}

void free_twice() {
    void *volatile block = malloc(5000), *volatile next = malloc(5000);
    free(block);
    free(block);
    free(next);
}

void flush_denormals() { _mm_setcsr(_mm_getcsr() | 0x8040); }
unsigned float_modes() { return _mm_getcsr() & ~63; }
void say_with_cout() { std::cout << "cout "; }
int stdout_descriptor() { return fileno(stdout); }
bool log_to_file() { return freopen("log.txt", "w", stdout); }
}
