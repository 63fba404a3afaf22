/* What every C test uses: assertions, seeded numbers, and control of the system under the library.
 */
#pragma once

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernel/table.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define FOR_EACH_ISA(isa) for (svmc_isa isa = SVMC_BASELINE; isa <= svmc_best_isa(); isa++)

/* main.c. A failed check prints the latest description of the case, and ends the program. */
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, NAN, NAN))
#define CHECK_AT_MOST(value, most) \
    ((value) <= (most) ? (void)0 : fail(__FILE__, __LINE__, #value " <= " #most, value, most))
_Noreturn void fail(const char *file, int line, const char *text, double value, double most);
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory that lasts until the end of the suite, with nothing after it for a stray read. */
#define NEW(type, count) ((type *)suite_memory((size_t)(count) * sizeof(type)))
void *suite_memory(size_t bytes);

double uniform(void);
static inline int below(int64_t end) { return (int)(uniform() * (double)end); }
static inline double bell(void) { return 2 * (uniform() + uniform() + uniform()) - 3; }

/* system.c. Counts run on; set the rest between calls into the library. */
typedef struct {
    _Atomic int64_t allocations, live, threads_started, ticks;
    int64_t refuse_first, refuse_end; /* allocations with these numbers fail */
    unsigned char garbage;            /* fills new memory */
    bool refuse_threads;
    bool hasten; /* the clock gains a second whenever it is read */
} system_state;
extern system_state hooks;
/* Refuses each allocation of a call in turn, and ends with a call that succeeds. */
void refuse_each_allocation_of(svmc_error (*call)(void *), void *argument);

void test_cache(void);
void test_fit(void);
void test_predict(void);
void test_probability(void);
void test_faults(void);
void test_rounds(void);
void test_shard(void);
void test_linear(void);
void test_linear_svm(void);
void test_structured(void);
