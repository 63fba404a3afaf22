/* What differs between operating systems and processors, apart from the threads of pool.c. */
#pragma once

#include <stddef.h>

/* For deadlines, polling and waiting. No result but one cut short by max_time depends on it. */
double svmc_monotonic_seconds(void);

/* The first touch of small pages costs more than computing the kernel values that fill them. */
void svmc_prefer_huge_pages(char *array, size_t bytes);
