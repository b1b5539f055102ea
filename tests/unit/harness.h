/* What every unit test program shares. Programs run in the checkout's top folder. */
#pragma once

#include <check.h>

/* Defined once by each program; the harness has main(). */
Suite *test_suite(void);

/* Adds to the suite a case that holds the listed tests. */
#define TEST_CASE(suite, name, ...)                                                                \
    harness_add_case(suite, name, (const TTest *const[]){__VA_ARGS__, NULL})

void harness_add_case(Suite *suite, const char *name, const TTest *const *tests);
