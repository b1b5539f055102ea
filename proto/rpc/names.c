#include "proto/rpc/names.h"

#include <stdio.h>
#include <string.h>

#include "proto/text/json.h"

/* The length of the character at text; 0 for a control character or bad UTF-8. */
static size_t printable_length(const char *text, size_t size)
{
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80)
        return bytes[0] >= ' ' && bytes[0] != 0x7f;
    bool c1_control = bytes[0] == 0xc2 && size > 1 && bytes[1] < 0xa0;
    return c1_control ? 0 : filterd_utf8_length(bytes, size);
}

bool names_printable(const char *text, size_t size)
{
    size_t i = 0;
    while (i < size && text[i] >= ' ' && text[i] <= '~') /* most names are plain ASCII */
        i++;
    for (size_t length; i < size; i += length) {
        length = printable_length(text + i, size - i);
        if (!length)
            return false;
    }
    return true;
}

const char *names_quote(const char *text, size_t size, char out[NAMES_QUOTE_SIZE])
{
    const size_t room = NAMES_QUOTE_SIZE - sizeof "\\xff...";
    size_t i = 0, used = 0;
    while (i < size && used <= room) {
        size_t length = printable_length(text + i, size - i);
        if (length) {
            memcpy(out + used, text + i, length);
            used += length;
            i += length;
        } else {
            used += (size_t)snprintf(out + used, sizeof "\\xff", "\\x%02x", (uint8_t)text[i++]);
        }
    }
    snprintf(out + used, NAMES_QUOTE_SIZE - used, "%s", i < size ? "..." : "");
    return out;
}

/* NULL if the tokens are right. */
static const char *find_fault(const char *text, size_t size, bool wildcards)
{
    if (!names_printable(text, size))
        return "has a control character or is not UTF-8";
    for (size_t start = 0, end; start <= size; start = end + 1) {
        bool wild = false;
        for (end = start; end < size && text[end] != '.'; end++)
            wild |= text[end] == '*' || text[end] == '>';
        if (end == start)
            return "has an empty token; tokens lie between single dots";
        if (wild && !wildcards)
            return "has a wildcard, * or >, which only patterns may have";
        if (wild && end - start > 1)
            return "has * or > inside a token; each stands for whole tokens, as in fx.* or fx.>";
        if (text[start] == '>' && end < size)
            return "has > before its end; use * for one token";
    }
    return NULL;
}

bool names_check_stream(const char *name, size_t size, filterd_error *error)
{
    char quoted[NAMES_QUOTE_SIZE];
    const char *fault = find_fault(name, size, false);
    if (!fault && !memchr(name, '.', size))
        fault = "has no key; a stream is named MODEL.KEY";
    return !fault ||
           filterd_fail(error, 0, "stream name '%s' %s", names_quote(name, size, quoted), fault);
}

bool names_check_pattern(const char *pattern, size_t size, filterd_error *error)
{
    char quoted[NAMES_QUOTE_SIZE];
    const char *fault = find_fault(pattern, size, true);
    return !fault ||
           filterd_fail(error, 0, "pattern '%s' %s", names_quote(pattern, size, quoted), fault);
}

bool names_match(const char *pattern, const char *name)
{
    for (; *pattern; pattern++) {
        if (*pattern == '>')
            return true;
        if (*pattern == '*')
            name += strcspn(name, ".");
        else if (*pattern != *name++)
            return false;
    }
    return !*name;
}

void names_append_token(filterd_bytes *name, const char *text, size_t size)
{
    filterd_bytes_append(name, ".%", size ? 1 : 2);
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c <= ' ' || c == 0x7f || c == '.' || c == '%' || c == '*' || c == '>')
            filterd_bytes_printf(name, "%%%02X", c);
        else
            filterd_bytes_append(name, &c, 1);
    }
}
