/* The one C++ file: its library converts doubles several times as fast as C's does. */
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>

extern "C" {
#include "proto/text/number.h"
}

size_t filterd_number_format(double value, char text[FILTERD_NUMBER_SIZE])
{
    /* An exponent where printf's %.17g has one, so that 100000 does not become 1e+05. */
    double size = std::fabs(value);
    bool fixed = size == 0 || (size >= 1e-4 && size < 1e17);
    char *end = std::to_chars(text, text + FILTERD_NUMBER_SIZE - 1, value,
                              fixed ? std::chars_format::fixed : std::chars_format::scientific)
                    .ptr;
    *end = 0;
    return (size_t)(end - text);
}

size_t number_format_whole(uint64_t value, char text[FILTERD_NUMBER_SIZE])
{
    char *end = std::to_chars(text, text + FILTERD_NUMBER_SIZE - 1, value).ptr;
    *end = 0;
    return (size_t)(end - text);
}

bool number_parse_plain(const char *text, double *value)
{
    const char *end = text + std::strlen(text);
    std::from_chars_result result = std::from_chars(text, end, *value);
    return result.ptr == end && result.ec == std::errc();
}

bool filterd_number_parse(const char *text, double *value)
{
    char *end;
    *value = std::strtod(text, &end);
    return end != text && !*end && !std::strpbrk(text, "xX");
}
