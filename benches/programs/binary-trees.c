#include <stdio.h>
#include <stdlib.h>

typedef struct Node { struct Node *left, *right; } Node;

static Node *node(Node *left, Node *right) {
  Node *made = malloc(sizeof(Node));
  made->left = left;
  made->right = right;
  return made;
}

static Node *grow(long depth) { return depth == 0 ? node(0, 0) : node(grow(depth - 1), grow(depth - 1)); }

static long count_nodes(Node *tree) {
  return tree->left == 0 ? 1 : 1 + count_nodes(tree->left) + count_nodes(tree->right);
}

static void fell(Node *tree) {
  if (tree->left) {
    fell(tree->left);
    fell(tree->right);
  }
  free(tree);
}

static long count_fresh(long depth) {
  Node *tree = grow(depth);
  long nodes = count_nodes(tree);
  fell(tree);
  return nodes;
}

int main(int argc, char **argv) {
  long deepest = atol(argv[1]);
  printf("stretch tree of depth %ld: %ld\n", deepest + 1, count_fresh(deepest + 1));
  Node *lasting = grow(deepest);
  for (long depth = 4; depth <= deepest; depth += 2) {
    long trees = 1L << (deepest - depth + 4), nodes = 0;
    for (long i = 0; i < trees; i++) nodes += count_fresh(depth);
    printf("%ld trees of depth %ld: %ld\n", trees, depth, nodes);
  }
  printf("lasting tree of depth %ld: %ld\n", deepest, count_nodes(lasting));
  fell(lasting);
}
