/* A small engine that draws on the terminal. It knows its game only by libgame.h.
   With an argument it runs that many frames, and otherwise for ever. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libgame.h"

enum { WIDTH = 40, HEIGHT = 10, FRAMES_A_SECOND = 30 };

typedef struct {
    char cells[HEIGHT][WIDTH];
} Screen;

static void draw(void *data, Sprite sprite) {
    Screen *screen = data;
    if (sprite.x >= 0 && sprite.x < WIDTH && sprite.y >= 0 && sprite.y < HEIGHT)
        screen->cells[sprite.y][sprite.x] = (char)sprite.glyph;
}

static void present(const Screen *screen, long long score) {
    /* On a terminal each frame is drawn at the top, and the cursor goes back to where it was. */
    int is_terminal = isatty(STDOUT_FILENO);
    fputs(is_terminal ? "\0337\033[H" : "", stdout);
    for (int row = 0; row < HEIGHT; row++)
        printf("|%.*s|\n", WIDTH, screen->cells[row]);
    printf("score %-*lld\n%s", WIDTH, score, is_terminal ? "\0338" : "");
    fflush(stdout);
}

int main(int argc, char **argv) {
    long frames = argc > 1 ? atol(argv[1]) : -1;
    Screen screen;
    Game *game = game_create((Engine){WIDTH, HEIGHT, draw, &screen});
    for (long frame = 0; frame != frames; frame++) {
        game_advance(game, 1.0f / FRAMES_A_SECOND);
        memset(&screen, ' ', sizeof screen);
        game_draw(game);
        present(&screen, game_score(game));
        usleep(1000000 / FRAMES_A_SECOND);
    }
    game_destroy(game);
    return 0;
}
