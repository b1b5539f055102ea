/* What the text of one cell means: a name, a number, a key or nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CELL_NUMBER_SIZE 400 /* holds any double in fixed notation */
#define CELL_MAX_KEY 200     /* bytes, before escaping */
#define CELL_KEY_SIZE (3 * CELL_MAX_KEY + 1)
#define CELL_QUOTE_SIZE 48
#define CELL_UNIT_SIZE 16

/* A list of words, ended by NULL. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Cuts the spaces from both ends, in place. */
char *cell_trim(char *text);

/* Empty, NA, NaN, null, #N/A and the like, in any case. */
bool cell_is_missing(const char *text);

/* How well a header fits a name: 0 not at all, and the higher the closer. Case, spaces,
 * punctuation and a unit in brackets may differ. */
int cell_name_match(const char *header, const char *name);

/* Whether a header fits one of the names; whether one of its words is in the list, in any case. */
bool cell_is_named(const char *header, const char *const *names);
bool cell_has_word(const char *header, const char *const *words);

/* Whether a header is such as id, trade_id or stationId. */
bool cell_names_id(const char *header);

/* What a number's spelling says about the decimal mark. These combine as bits. */
enum {
    CELL_POINT = 1,       /* 1.5 or 1,234,567 */
    CELL_COMMA = 2,       /* 1,5 or 1.234.567 */
    CELL_MAYBE_POINT = 4, /* 1.234 */
    CELL_MAYBE_COMMA = 8, /* 1,234 */
};

/* Respells a number as strtod reads it, without grouping. False if it is none with that mark. */
bool cell_plain_number(const char *text, char mark, char plain[CELL_NUMBER_SIZE]);

/* False if it is a number under neither mark. *evidence is 0 or one of the bits above. */
bool cell_is_number(const char *text, unsigned *evidence);

/* Splits text such as 14.1C, 20 %, -$5 or 121.68K into a number and all that stands round it, which
 * keeps a space that came between. False unless it has both. */
bool cell_split_unit(const char *text, char number[CELL_NUMBER_SIZE], char unit[CELL_UNIT_SIZE]);

/* The text as part of a stream's name: wildcards, spaces, control characters and dots that would
 * leave an empty token are percent-escaped. False if it is empty or too long. */
bool cell_key(const char *text, char key[CELL_KEY_SIZE]);

/* The start of the text, safe to show on a terminal. Returns `shown`. */
const char *cell_quote(const char *text, char shown[CELL_QUOTE_SIZE]);
