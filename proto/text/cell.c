#include "proto/text/cell.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "core/base/memory.h"

#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\xc2\xa0"
#define NARROW_SPACE "\xe2\x80\xaf"
#define EN_DASH "\xe2\x80\x93"
#define EM_DASH "\xe2\x80\x94"
#define MINUS_SIGN "\xe2\x88\x92"

/* The length of the prefix if the text starts with it; else 0. */
static size_t starts(const char *text, const char *prefix)
{
    return *text == *prefix && strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

char *cell_trim(char *text)
{
    for (size_t n; (n = isspace((unsigned char)*text) ? 1 : starts(text, NO_BREAK_SPACE));)
        text += n;
    char *end = text + strlen(text);
    while (end > text) {
        if (isspace((unsigned char)end[-1]))
            *--end = 0;
        else if (end - text >= 2 && starts(end - 2, NO_BREAK_SPACE))
            *(end -= 2) = 0;
        else
            break;
    }
    return text;
}

bool cell_is_missing(const char *text)
{
    static const char *const words[] = {
        "",     "na",   "n/a", "#n/a", "<na>",    "n.a.",    "nan",     "-nan",        "nat",
        "null", "none", "nil", "\\n",  "-",       "--",      "---",     EN_DASH,       EM_DASH,
        "?",    ".",    "m",   "mm",   "missing", "no data", "unknown", "unavailable", "undefined"};
    if (isdigit((unsigned char)text[*text == '-']))
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

/* Compares letters and digits alone, up to any of `stops` in the header. */
static bool same_letters(const char *header, const char *name, const char *stops)
{
    for (size_t matched = 0;; matched++, header++, name++) {
        while (*header && !isalnum((unsigned char)*header) && !strchr(stops, *header))
            header++;
        while (*name && !isalnum((unsigned char)*name))
            name++;
        if (!isalnum((unsigned char)*header) || !*name)
            return matched && !isalnum((unsigned char)*header) && !*name;
        if (tolower((unsigned char)*header) != tolower((unsigned char)*name))
            return false;
    }
}

static bool is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}

int cell_name_match(const char *header, const char *name)
{
    if (strcasecmp(header, name) == 0)
        return strcmp(header, name) == 0 ? 4 : 3;
    if (!is_ascii(name)) /* its other letters would count for nothing below */
        return 0;
    return same_letters(header, name, "") ? 2 : same_letters(header, name, "([");
}

bool cell_is_named(const char *header, const char *const *names)
{
    while (*names && !cell_name_match(header, *names))
        names++;
    return *names;
}

static bool is_letter(char c)
{
    return isalpha((unsigned char)c) || !isascii(c);
}

/* Whether a word may begin or end here: at an edge of the letters, or as in openTime. */
static bool is_word_edge(const char *start, const char *at)
{
    return at == start || !is_letter(at[-1]) || !is_letter(*at) ||
           (islower((unsigned char)at[-1]) && isupper((unsigned char)*at));
}

bool cell_has_word(const char *header, const char *const *words)
{
    for (; *words; words++)
        for (const char *at = header; (at = strcasestr(at, *words)); at++)
            if (is_word_edge(header, at) && is_word_edge(header, at + strlen(*words)))
                return true;
    return false;
}

bool cell_names_id(const char *header)
{
    return cell_has_word(header, WORDS("id"));
}

static size_t group_mark(const char *text, char mark)
{
    if (*text == (mark == '.' ? ',' : '.') || *text == ' ' || *text == '\'')
        return 1;
    return starts(text, NO_BREAK_SPACE) + starts(text, NARROW_SPACE);
}

static size_t copy_digits(const char **text, char **out)
{
    size_t count = 0;
    for (; isdigit((unsigned char)**text); count++)
        *(*out)++ = *(*text)++;
    return count;
}

bool cell_plain_number(const char *text, char mark, char plain[CELL_NUMBER_SIZE])
{
    if (strlen(text) >= CELL_NUMBER_SIZE)
        return false;
    char *out = plain;
    size_t sign = *text == '-' || *text == '+' ? 1 : starts(text, MINUS_SIGN);
    if (sign && *text != '+')
        *out++ = '-';
    text += sign;
    if (!isdigit((unsigned char)*text) &&
        (strcasecmp(text, "inf") == 0 || strcasecmp(text, "infinity") == 0)) {
        memcpy(out, "inf", sizeof "inf");
        return true;
    }

    bool leading_zero = *text == '0';
    size_t digits = copy_digits(&text, &out);
    if (digits >= 1 && digits <= 3 && !leading_zero)
        for (size_t n; (n = group_mark(text, mark)) && strspn(text + n, DIGITS) == 3;) {
            text += n;
            copy_digits(&text, &out);
        }
    if (*text == mark) {
        text++;
        *out++ = '.';
        digits += copy_digits(&text, &out);
    }
    if (*text == 'e' || *text == 'E') {
        *out++ = *text++;
        if (*text == '-' || *text == '+')
            *out++ = *text++;
        if (!copy_digits(&text, &out))
            return false;
    }
    *out = 0;
    return digits && !*text;
}

bool cell_is_number(const char *text, unsigned *evidence)
{
    char plain[CELL_NUMBER_SIZE];
    bool point = cell_plain_number(text, '.', plain), comma = cell_plain_number(text, ',', plain);
    if (point != comma)
        *evidence = point ? CELL_POINT : CELL_COMMA;
    else if (!point)
        *evidence = 0;
    else
        *evidence = strchr(text, '.') ? CELL_MAYBE_POINT : strchr(text, ',') ? CELL_MAYBE_COMMA : 0;
    return point || comma;
}

bool cell_split_unit(const char *text, char number[CELL_NUMBER_SIZE], char unit[CELL_UNIT_SIZE])
{
    static const char *const currencies[] = {"$", "\xe2\x82\xac", "\xc2\xa3", "\xc2\xa5"};
    size_t sign = *text == '-' || *text == '+' ? 1 : starts(text, MINUS_SIGN), currency = 0;
    for (size_t i = 0; i < COUNT_OF(currencies); i++)
        currency += starts(text + sign, currencies[i]);
    /* The number is the longest start that ends in a digit. A unit may hold one too: m3/h. */
    const char *start = text + sign + currency;
    for (size_t length = strnlen(start, CELL_NUMBER_SIZE / 2); length; length--) {
        unsigned evidence;
        const char *rest = start + length;
        if (!isdigit((unsigned char)rest[-1]) || isdigit((unsigned char)*rest))
            continue;
        snprintf(number, CELL_NUMBER_SIZE, "%.*s%.*s", (int)sign, text, (int)length, start);
        if (!cell_is_number(cell_trim(number), &evidence))
            continue;
        memmove(number, cell_trim(number), strlen(cell_trim(number)) + 1);
        size_t gap = starts(rest, " ") + starts(rest, NO_BREAK_SPACE) + starts(rest, NARROW_SPACE);
        bool named = is_letter(rest[gap]) || rest[gap] == '%' || rest[gap] == '$';
        return (named || (currency && !*rest)) &&
               snprintf(unit, CELL_UNIT_SIZE, "%.*s%s%s", (int)currency, text + sign,
                        gap ? " " : "", rest + gap) < CELL_UNIT_SIZE;
    }
    return false;
}

bool cell_key(const char *text, char key[CELL_KEY_SIZE])
{
    size_t length = strlen(text), size = 0;
    if (length == 0 || length > CELL_MAX_KEY)
        return false;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        bool empty_token = c == '.' && (i == 0 || i == length - 1 || text[i - 1] == '.');
        if (c <= ' ' || c == 0x7f || c == '*' || c == '>' || empty_token)
            size += (size_t)snprintf(key + size, sizeof "%00", "%%%02X", c);
        else
            key[size++] = (char)c;
    }
    key[size] = 0;
    return true;
}

const char *cell_quote(const char *text, char shown[CELL_QUOTE_SIZE])
{
    size_t length = strnlen(text, CELL_QUOTE_SIZE - sizeof "...");
    while (length && (text[length] & 0xc0) == 0x80) /* not within a character */
        length--;
    for (size_t i = 0; i < length; i++)
        shown[i] = (char)(iscntrl((unsigned char)text[i]) ? '?' : text[i]);
    snprintf(shown + length, sizeof "...", "%s", text[length] ? "..." : "");
    return shown;
}
