/** A comment that becomes documentation. */
typedef struct { float across, down; struct { long seconds; } time; } Arrow;
extern int (*loaded)(int);
int declared(const char *format, ...);
#define NUMBER (1u << 31 | 'x')
#define FRACTION -0x1.8p3f
#define TEXT "a\tb" "\x89"
#define NOTHING ((void *)0)
#define UP ((Arrow){.down = -1})
#define OTHER_NAME declared
#define OTHER_TYPE Arrow
#define VARIABLE (loaded)
#define seconds_of time.seconds
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define DOT(a, b) ((a)->across * (b)->across + (a)->down * (b)->down)
#define SAY(text) do { if (text) declared("%s", (char *)(text)); } while (0)
#define JOINED(a, b) a##b
#define ANY(...) declared(__VA_ARGS__)
#define OPEN {
