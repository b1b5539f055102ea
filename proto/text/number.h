/* Doubles to and from decimal text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FILTERD_NUMBER_SIZE 32

/* The shortest digits that read back as the same bits. Returns their length. */
size_t filterd_number_format(double value, char text[FILTERD_NUMBER_SIZE]);
size_t number_format_whole(uint64_t value, char text[FILTERD_NUMBER_SIZE]);

/* False unless the whole text is one number, which may be inf or nan. */
bool filterd_number_parse(const char *text, double *value);

/* The same, faster, but false for a leading + or space and for a number out of a double's range. */
bool number_parse_plain(const char *text, double *value);
