#ifndef SVMC_CLOCK_H
#define SVMC_CLOCK_H

#include <time.h>

/* For deadlines, polling and waiting. No result but one cut short by max_time depends on it. */
static inline double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
