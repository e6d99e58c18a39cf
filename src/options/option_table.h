/* Each option is one row, which gives its parser, --help, `stats settings` and the manual. */
#ifndef OPTIONS_OPTION_TABLE_H
#define OPTIONS_OPTION_TABLE_H

#include "options/options.h"

enum option_kind {
    KIND_HEADING, /* not an option: `help` titles the rows that follow */
    KIND_FLAG,    /* bool */
    /* These keep a uint64_t. */
    KIND_COUNT, /* one more for each use */
    KIND_NUMBER,
    KIND_OCTAL,
    KIND_SIZE,      /* bytes, or with a unit */
    KIND_MEGABYTES, /* or with a unit */
    KIND_MILLI,     /* a decimal fraction, in thousandths */
    KIND_TEXT,      /* char * */
    KIND_LIST,      /* struct text_list, split at commas */
    KIND_LINES,     /* struct text_list, one item for each use */
    KIND_CONFIG,
    KIND_EXTENDED, /* -o */
    KIND_IGNORED,
    KIND_REFUSED, /* `help` says why */
};

struct option_word {
    const char *word;
    uint64_t value;
};

struct option_row {
    const char *name; /* under -o, several may be given with spaces between */
    char letter;
    enum option_kind kind;
    const char *argument; /* NULL if it takes none */
    size_t offset;        /* in struct options */
    const char *initial;
    const char *help;
    uint64_t min, max;               /* with max 0, only `words` are taken */
    const struct option_word *words; /* ends with a NULL word */
    const char *stat;                /* memcached's name in `stats settings`, if it is another */
    bool extended;                   /* given under -o */
    bool atoi_syntax; /* memcached reads it by atoi: what follows the number is ignored */
    bool capped;      /* memcached takes more than `max`, which then applies */
    bool optional;    /* templates leave its value empty, to no effect */
    bool cumulative;  /* the command line adds to a file's list */
    bool shared;      /* should be alike on all nodes */
    bool reloads;     /* SIGHUP applies it: see daemon/reload.c */
    bool action;      /* not a setting */
};

extern const struct option_row option_rows[];
extern const size_t option_row_count;

/* NULL if there is none. */
const struct option_row *option_named(const char *name, bool extended);
/* Returns the end of the number, unit included, that `text` starts with; NULL if there is none. */
const char *option_scan_number(const struct option_row *row, const char *text, double *number);
/* False if `text` is not one of the row's values. */
bool option_parse_number(const struct option_row *row, const char *text, uint64_t *value);
void option_print_number(const struct option_row *row, uint64_t value, struct buffer *out);
/* What the row accepts, such as "1 to 7, majority or all"; nothing if that is any text. */
void option_print_range(const struct option_row *row, struct buffer *out);
/* Of the row's value in the options. 0 for a row that has none. */
uint64_t option_digest(const struct options *options, const struct option_row *row);

void text_list_add(struct text_list *list, const char *text);
void options_notice(struct options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Checks the options against each other, and fills in what is derived. False after logging. */
bool options_complete(struct options *options);
/* Derives `policy` and `rules` again, from values that have been found valid. */
void options_renew_policies(struct options *options);
void options_free_origins(struct options *options);
/* Its share for --grant, once the listeners are known to be valid. */
bool options_complete_grants(struct options *options);

#endif
