/* Textbook SMO (Fan, Chen and Lin, 2005): each round is one step, on the worst violator and its
 * partner by the second-order rule. The pair takes its step however narrow its own gap is. */
#include "solver/solver.h"

static void select_pair(solver *s, double tolerance, double *target, int64_t *most_steps)
{
    s->set.size = 0;
    svmc_enlist(&s->set, svmc_kernel_worst(s->kernel, worst_group(s), UP));
    svmc_enlist(&s->set, svmc_kernel_partner(s->kernel, worst_group(s)));
    s->set.wanted = 2;
    *target = 0;
    *most_steps = 1;
}

const strategy svmc_textbook_strategy = {select_pair, .row_by_row = true, .plain = true};
