#include "proto/model/typos.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

#include "core/base/memory.h"

/* Fills in the error, but for its line, if the line's text up to any comment has a fault. */
typedef bool line_check(const char *line, size_t size, filterd_error *error);

static bool has_look_alike(const char *line, size_t size, filterd_error *error)
{
    static const struct {
        const char *bytes, *name, *plain;
    } characters[] = {
        {u8"\u00a0", "a no-break space (U+00A0)", "a plain space"},
        {u8"\u202f", "a narrow no-break space (U+202F)", "a plain space"},
        {u8"\u2009", "a thin space (U+2009)", "a plain space"},
        {u8"\u3000", "a full-width space (U+3000)", "a plain space"},
        {u8"\u200b", "a zero-width space (U+200B)", "nothing"},
        {u8"\u2212", "a typographic minus (U+2212)", "-"},
        {u8"\u2013", "a dash (U+2013)", "-"},
        {u8"\u2014", "a dash (U+2014)", "-"},
        {u8"\u2018", "a curly quote (U+2018)", "'"},
        {u8"\u2019", "a curly quote (U+2019)", "'"},
        {u8"\u201c", "a curly quote (U+201C)", "\""},
        {u8"\u201d", "a curly quote (U+201D)", "\""},
        {u8"\u00d7", "a multiplication sign (U+00D7)", "*"},
        {u8"\uff1a", "a full-width colon (U+FF1A)", ":"},
        {u8"\uff0c", "a full-width comma (U+FF0C)", ","},
    };
    for (size_t i = 0; i < COUNT_OF(characters); i++)
        if (memmem(line, size, characters[i].bytes, strlen(characters[i].bytes))) {
            filterd_error_set(error, 0, "the line has %s, as pasted text does; replace it with %s",
                              characters[i].name, characters[i].plain);
            return true;
        }
    return false;
}

static bool has_wrong_syntax(const char *line, size_t size, filterd_error *error)
{
    size_t indent = 0;
    while (indent < size && isblank((unsigned char)line[indent]))
        indent++;
    size_t end = indent;
    while (end < size && (isalnum((unsigned char)line[end]) || line[end] == '_'))
        end++;
    const char *rest = line + end, *cause = NULL;
    size_t left = end > indent ? size - end : 0;
    if (size >= indent + 3 && memcmp(line + indent, "```", 3) == 0)
        cause = "this is a Markdown code fence; delete the lines with ```";
    else if (indent < size && memchr(line, '\t', indent))
        cause = "the line is indented with a tab; YAML takes only spaces there";
    else if (left >= 2 && rest[0] == ':' && !isblank((unsigned char)rest[1]))
        cause = "a key needs a space after its ':'";
    else if (left >= 2 && rest[rest[0] == ' '] == '=')
        cause = "a key takes ': ' after it, not '='";
    if (cause)
        filterd_error_set(error, 0, "%s", cause);
    return cause;
}

static bool blame(line_check *check, const char *text, size_t size, int first, int last,
                  filterd_error *error)
{
    size_t at = 0;
    for (int line = 1; error && line <= last && at < size; line++) {
        size_t start = at, code = SIZE_MAX;
        for (; at < size && text[at] != '\n' && text[at] != '\r'; at++)
            if (text[at] == '#' && code == SIZE_MAX &&
                (at == start || isblank((unsigned char)text[at - 1])))
                code = at;
        if (line >= first && check(text + start, (code < at ? code : at) - start, error)) {
            error->line = line;
            return true;
        }
        at += 1 + (at + 1 < size && text[at] == '\r' && text[at + 1] == '\n');
    }
    return false;
}

bool typos_blame_character(const char *text, size_t size, int first, int last, filterd_error *error)
{
    return blame(has_look_alike, text, size, first, last, error);
}

bool typos_blame_syntax(const char *text, size_t size, int first, int last, filterd_error *error)
{
    return blame(has_wrong_syntax, text, size, first, last, error);
}
