/* The one C++ file: its library converts doubles several times as fast as C's does. */
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>

extern "C" {
#include "proto/text/number.h"
}

static size_t shortest(double value, char text[FILTERD_NUMBER_SIZE])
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

/* Finding the digits is most of what printing an estimate costs, and on regular ticks its
 * covariance soon stops changing. So a number that has come twice of late keeps its text. */
size_t filterd_number_format(double value, char text[FILTERD_NUMBER_SIZE])
{
    static thread_local struct {
        uint64_t bits;
        size_t length; /* 0 until it has come again */
        char text[FILTERD_NUMBER_SIZE];
    } recent[UINT8_MAX + 1];
    uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    auto &kept = recent[bits * UINT64_C(0x9e3779b97f4a7c15) >> 56]; /* Fibonacci hashing */
    if (kept.bits != bits) {
        kept.bits = bits;
        kept.length = 0;
        return shortest(value, text);
    }
    if (!kept.length)
        kept.length = shortest(value, kept.text);
    std::memcpy(text, kept.text, sizeof kept.text);
    return kept.length;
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
