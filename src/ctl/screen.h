/* A full-screen view on the operator's terminal, which is restored however the program ends. */
#ifndef CTL_SCREEN_H
#define CTL_SCREEN_H

#include <stdbool.h>

#define SCREEN_NO_KEY (-1)

/* False if standard input and output are no terminal that can do it. */
bool screen_open(void);
void screen_close(void);

int screen_rows(void);
int screen_columns(void);

void screen_erase(void);
/* `figures` is ASCII, and cut at the edge. A `name` that does not fit behind it loses its middle.
 */
void screen_put(int row, const char *figures, const char *name, bool heading);
/* Shows what was put, and waits that long for a key. A resize counts as one, and a hangup as q. */
int screen_show(unsigned wait_ms);

#endif
