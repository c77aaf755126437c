#include <stddef.h>
enum colour { RED, GREEN = -5, HUGE = 0x100000000 };
struct bits { unsigned low : 3, : 0; int middle : 7; _Bool on : 1; union { short half; char bytes[2]; }; };
struct __attribute__((packed)) odd { char c; long double wide; _Alignas(16) int aligned; int rest[]; };
typedef union __attribute__((transparent_union)) { int *a; char *b; } either;
typedef float lanes __attribute__((vector_size(16)));
typedef struct node { struct node *next; _Atomic int users; void (*visit)(either, lanes); } Array;
struct opaque *stat(struct stat *, enum colour, int grid[][3]) __asm__("renamed");
static const struct bits table[3] = {{.on = 1, .bytes = "a"}, [1].half = 2, 3};
static const char *const words[] = {"zero", "one"};
static __thread size_t offset;
static inline size_t field(void) { return offsetof(Array, visit) + sizeof table; }
