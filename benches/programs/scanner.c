#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { const unsigned char *text; long length, position; } Scanner;
typedef struct { enum { NUMBER, WORD, TEXT, MARK, END } kind; long value; } Token;

static bool digit(unsigned char c) { return '0' <= c && c <= '9'; }
static bool letter(unsigned char c) { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || c == '_'; }
static bool blank(unsigned char c) { return c == ' ' || c == '\n' || c == '\t'; }
static bool done(const Scanner *s) { return s->position >= s->length; }
static unsigned char peek(const Scanner *s) { return done(s) ? 0 : s->text[s->position]; }

static unsigned char advance(Scanner *s) {
  unsigned char c = peek(s);
  s->position++;
  return c;
}

static Token number(Scanner *s) {
  long value = 0;
  while (digit(peek(s))) value = value * 10 + (advance(s) - '0');
  return (Token){NUMBER, value};
}

static Token word(Scanner *s) {
  long start = s->position;
  while (letter(peek(s)) || digit(peek(s))) advance(s);
  return (Token){WORD, s->position - start};
}

static Token quoted(Scanner *s) {
  long start = s->position;
  advance(s);
  while (!done(s) && advance(s) != '\'') {}
  return (Token){TEXT, s->position - start};
}

static Token next_token(Scanner *s) {
  while (blank(peek(s))) advance(s);
  if (done(s)) return (Token){END, 0};
  if (digit(peek(s))) return number(s);
  if (letter(peek(s))) return word(s);
  if (peek(s) == '\'') return quoted(s);
  return (Token){MARK, advance(s)};
}

static long weigh(const char *text, long length) {
  Scanner s = {(const unsigned char *)text, length, 0};
  for (long total = 0;;) {
    Token token = next_token(&s);
    switch (token.kind) {
      case NUMBER: case WORD: case MARK: total += token.value; break;
      case TEXT: total += 2 * token.value; break;
      case END: return total;
    }
  }
}

int main(int argc, char **argv) {
  char *script = malloc(2000 * 80);
  long rounds = atol(argv[1]), length = 0, total = 0;
  for (long i = 0; i < 2000; i++)
    length += sprintf(script + length, "  door_%ld = spawn('gate %ld', %ld, %ld);\n", i, i * i, i * 7919 % 100003, i % 13);
  for (long n = 0; n < rounds; n++) total += weigh(script + n % 5, length - n % 5);
  printf("%ld\n", total);
}
