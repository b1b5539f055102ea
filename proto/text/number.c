#include "proto/text/number.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t filterd_number_format(double value, char text[FILTERD_NUMBER_SIZE])
{
    int length = snprintf(text, FILTERD_NUMBER_SIZE, "%.17g", value);
    /* Only a short decimal is worth a second try, and at 17 digits it shows such a run. */
    if (strstr(text, "000") || strstr(text, "999")) {
        char shorter[FILTERD_NUMBER_SIZE];
        int size = snprintf(shorter, sizeof shorter, "%.15g", value);
        if (size < length && strtod(shorter, NULL) == value) {
            memcpy(text, shorter, (size_t)size + 1);
            length = size;
        }
    }
    return (size_t)length;
}

bool filterd_number_parse(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && !strpbrk(text, "xX");
}
