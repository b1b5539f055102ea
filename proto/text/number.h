/* Doubles to and from decimal text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define FILTERD_NUMBER_SIZE 32

/* Text that reads back as the same bits, and is short for a number that was typed short. Returns
 * its length. */
size_t filterd_number_format(double value, char text[FILTERD_NUMBER_SIZE]);

/* False unless the whole text is one number, which may be inf or nan. */
bool filterd_number_parse(const char *text, double *value);
