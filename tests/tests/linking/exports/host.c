/* A host that does as it is told over the socket `control`, and answers each line with a number. */
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int64_t (*Export)(void *game, int64_t argument);

static void *library, *game;
static FILE *input;
static int control;
static sigjmp_buf recovery;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t depths[3];
static pthread_t threads[3];
static atomic_long has_locked, is_spinning, wrong_results;

static Export export(const char *name) { return (Export)dlsym(library, name); }

int64_t host_is_main_thread(void) { return getpid() == gettid(); }

/* Says -1, and waits for the next line. */
int64_t host_pause(void) {
    char line[64];
    dprintf(control, "-1\n");
    return fgets(line, sizeof line, input) != NULL;
}

/* Says -2, and takes the lock after the main thread has. */
int64_t host_take_lock(void) {
    dprintf(control, "-2\n");
    while (!has_locked) usleep(1000);
    pthread_mutex_lock(&lock);
    return pthread_mutex_unlock(&lock);
}

typedef struct { int64_t first, second, third; } Wide;

/* Calls the library back with the lock held, and gives 1 more than the sum of the result. */
int64_t host_call_locked(Wide (*function)(int64_t), int64_t argument) {
    pthread_mutex_lock(&depths[argument]);
    Wide result = function(argument);
    pthread_mutex_unlock(&depths[argument]);
    return 1 + result.first + result.second + result.third;
}

static void save(int signal) { _exit(dprintf(control, "%d\n", signal)); }

static void recover(int signal) { siglongjmp(recovery, signal); }

static void *spin(void *unused) {
    Export check = export("check");
    for (; is_spinning; usleep(50))
        wrong_results += check(game, 0) != 1;
    return unused;
}

static void *host_game(void) { return game; }
static int64_t host_is_game(void *handle) { return handle == game; }
void host_jump(void) { siglongjmp(recovery, 1); }

/* Makes a call that is jumped out of, from so many frames down. */
static int64_t jump_from(int64_t depth) {
    volatile char room[1024] = {0};
    return (depth > 0 ? jump_from(depth - 1) : export("jump")(game, 0)) + room[0];
}

static int64_t obey(const char *word, int64_t argument) {
    int status;
    if (!strcmp(word, "jump")) return sigsetjmp(recovery, 1) ? 1 : jump_from(argument);
    if (!strcmp(word, "handles")) {
        struct { void *(*give)(void); int64_t (*is_game)(void *); } api = {host_game, host_is_game};
        struct { int64_t is_some; void *game; } option = {1, game};
        return ((int64_t (*)(void **, void *, void *))dlsym(library, "handles"))(&game, &api, &option);
    }
    if (!strcmp(word, "same")) return ((void *(*)(void *))dlsym(library, "same"))(game) == game;
    if (!strcmp(word, "open")) return (library = dlopen("libgame.so", RTLD_NOW)) != NULL;
    if (!strcmp(word, "close")) return dlclose(library);
    if (!strcmp(word, "create")) return (game = ((void *(*)(void))dlsym(library, "create"))()) != NULL;
    if (!strcmp(word, "quit")) exit(argument);
    if (!strcmp(word, "recover")) return signal(SIGSEGV, recover) != SIG_ERR;
    if (!strcmp(word, "crash")) return sigsetjmp(recovery, 1) ? SIGSEGV : *(volatile int *)argument;
    if (!strcmp(word, "saves")) return signal(SIGTERM, save) != SIG_ERR;
    if (!strcmp(word, "slack")) return prctl(PR_SET_TIMERSLACK, argument);
    if (!strcmp(word, "exec")) return execlp("sleep", "sleep", "60", NULL);
    if (!strcmp(word, "release-and-fork")) {
        has_locked = 1;
        return obey("fork", argument);
    }
    if (!strcmp(word, "fork")) {
        if (fork() == 0) _exit(export("add")(game, argument));
        return wait(&status), WEXITSTATUS(status);
    }
    if (!strcmp(word, "locked")) {
        pthread_mutex_lock(&lock);
        has_locked = 1;
        argument = export("add")(game, argument);
        return pthread_mutex_unlock(&lock), argument;
    }
    if (!strcmp(word, "spin")) {
        is_spinning = argument;
        for (int index = 0; index < 3; index++)
            argument ? pthread_create(&threads[index], NULL, spin, NULL) : pthread_join(threads[index], NULL);
        return wrong_results;
    }
    return export(word)(game, argument);
}

int main(void) {
    struct sockaddr_un address = {AF_UNIX, "control"};
    control = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(control, (struct sockaddr *)&address, sizeof address) != 0) return 2;
    input = fdopen(control, "r");
    char line[64], word[64];
    while (fgets(line, sizeof line, input)) {
        long argument = 0;
        sscanf(line, "%s %ld", word, &argument);
        dprintf(control, "%ld\n", (long)obey(word, argument));
    }
}
