#include <stdio.h>
#include <stdlib.h>

typedef enum { PUSH, LOAD, STORE, ADD, MULTIPLY, HALVE, ODD, LESS, EQUAL, JUMP, JUMP_UNLESS, HALT } Tag;
typedef struct { Tag tag; long operand; } Instruction;

static void execute(Instruction *code, long *slots) {
  long stack[16] = {0}, top = 0, counter = 0;
  for (;;) {
    Instruction instruction = code[counter++];
    switch (instruction.tag) {
    case PUSH: stack[++top] = instruction.operand; break;
    case LOAD: stack[++top] = slots[instruction.operand]; break;
    case STORE: slots[instruction.operand] = stack[top--]; break;
    case ADD: top--; stack[top] += stack[top + 1]; break;
    case MULTIPLY: top--; stack[top] *= stack[top + 1]; break;
    case HALVE: stack[top] /= 2; break;
    case ODD: stack[top] &= 1; break;
    case LESS: top--; stack[top] = stack[top] < stack[top + 1]; break;
    case EQUAL: top--; stack[top] = stack[top] == stack[top + 1]; break;
    case JUMP: counter = instruction.operand; break;
    case JUMP_UNLESS: if (stack[top--] == 0) counter = instruction.operand; break;
    case HALT: return;
    }
  }
}

Instruction program[38] = {
  {LOAD, 1}, {LOAD, 0}, {LESS}, {JUMP_UNLESS, 37},
  {LOAD, 1}, {STORE, 2},
  {LOAD, 2}, {PUSH, 1}, {EQUAL}, {JUMP_UNLESS, 15},
  {LOAD, 1}, {PUSH, 1}, {ADD}, {STORE, 1}, {JUMP, 0},
  {LOAD, 3}, {PUSH, 1}, {ADD}, {STORE, 3},
  {LOAD, 2}, {ODD}, {JUMP_UNLESS, 33},
  {LOAD, 2}, {PUSH, 3}, {MULTIPLY}, {PUSH, 1}, {ADD},
  {STORE, 2},
  {LOAD, 3}, {PUSH, 1}, {ADD}, {STORE, 3}, {JUMP, 33},
  {LOAD, 2}, {HALVE}, {STORE, 2}, {JUMP, 6},
  {HALT}};

int main(int argc, char **argv) {
  long slots[4] = {atol(argv[1]), 1, 0, 0};
  execute(program, slots);
  printf("%ld\n", slots[3]);
}
