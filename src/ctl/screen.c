#include "ctl/screen.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "base/check.h"
#include "ctl/terminal.h"

#define ELLIPSIS "..."

static SCREEN *screen;

bool screen_open(void)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return false;
    setlocale(LC_CTYPE, "");
    screen = newterm(NULL, stdout, stdin);
    if (!screen || !tigetstr("cup")) {
        screen_close();
        return false;
    }
    before_failing(screen_close);
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    return true;
}

void screen_close(void)
{
    if (!screen)
        return;
    endwin();
    delscreen(screen);
    screen = NULL;
}

int screen_rows(void)
{
    return LINES;
}

int screen_columns(void)
{
    return COLS;
}

void screen_erase(void)
{
    erase();
}

/* What the locale cannot show becomes a question mark. Returns the count. */
static int widen(const char *text, wchar_t *wide)
{
    int count = 0;
    for (const char *end = text + strlen(text); text < end; count++) {
        size_t size = mbrtowc(&wide[count], text, (size_t)(end - text), &(mbstate_t){0});
        bool valid = size <= (size_t)(end - text);
        if (!valid || wcwidth(wide[count]) < 0)
            wide[count] = L'?';
        text += valid ? size : 1;
    }
    return count;
}

/* How many characters fit, from the first on if `step` is 1, or from the last back if it is -1. */
static int fitting(const wchar_t *wide, int count, int step, int columns)
{
    int taken = 0;
    while (taken < count && (columns -= wcwidth(wide[step > 0 ? taken : count - 1 - taken])) >= 0)
        taken++;
    return taken;
}

static void put_name(const char *name, int columns)
{
    wchar_t *wide = must_calloc(strlen(name) + 1, sizeof *wide);
    int count = widen(name, wide), room = columns - (int)strlen(ELLIPSIS);
    if (fitting(wide, count, 1, columns) == count) {
        addnwstr(wide, count);
    } else if (room > 0) {
        int last = fitting(wide, count, -1, room / 2);
        addnwstr(wide, fitting(wide, count, 1, room - room / 2));
        addstr(ELLIPSIS);
        addnwstr(wide + count - last, last);
    }
    free(wide);
}

void screen_put(int row, const char *figures, const char *name, bool heading)
{
    if (mvaddnstr(row, 0, figures, COLS) != ERR)
        put_name(name, COLS - (int)strlen(figures));
    if (heading)
        mvchgat(row, 0, -1, A_REVERSE, 0, NULL);
}

int screen_show(unsigned wait_ms)
{
    refresh();
    timeout((int)wait_ms);
    int key = getch();
    if (key != ERR)
        return key;
    return isatty(STDIN_FILENO) ? SCREEN_NO_KEY : 'q';
}
