/* The structures that one example holds in the dual.
 *
 * They mostly disagree with gold in the same places, so each is a vector over their distinct terms,
 * and a visit reads and writes each term's weights once. */
#pragma once

#include "difference.h"
#include "base/memory.h"

typedef struct {
    double loss, alpha;
    int64_t idle; /* visits in a row that left alpha at zero */
} constraint;

typedef struct working_set {
    int64_t count, n_terms;
    constraint *constraints;
    double *gram;    /* count x count, the products of the structures' psi */
    double *factors; /* count x n_terms */
    psi_term *terms; /* in the order of svmc_compare_terms; their signs mean nothing */
} working_set;

/* Room for work on any working set made so far. */
typedef struct {
    double *by_term, *violations, *steps;
    psi_term *merged;
    int64_t *origins, *kept;
    double *zeros; /* as many as a row has columns */
} working_scratch;

/* Replaces `*held`, which may be NULL, by a set without the structures idle for more than
 * `patience` visits and with `psi`, whose terms it reorders. False when out of memory. */
bool svmc_working_set_renew(working_set **held, difference *psi, int64_t patience,
                            const scorer *model, working_scratch *scratch, scope *memory);
