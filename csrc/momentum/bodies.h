/* The loops, compiled once for each instruction set as the table LOOPS.
 *
 * A step changes only the weights of its row's entries, and only if the row has a loss. All other
 * movement, from momentum and the penalty, is one linear map of (weight, velocity), which is
 * applied when a weight is next needed. stamps.h and modes.h are two ways to do so.
 *
 * Centering would fill a sparse row, so within a segment the true weights are the stored ones less
 * `shift` times the center, and `level` is their dot product with the center. Both drift as any
 * weight does. */
#include "loops.h"

#define REAL_BYTES 8
#include "simd/vector.h"

#include "linear/rows.h"
#include "runner.h"

#include "modes.h"
#include "scans.h"
#include "stamps.h"

/* Arguments come by value, so that the compiler knows that no store to a weight changes them. */
static void run_stamped(pool *threads, svmc_linear_problem problem, svmc_descent descent, segment part,
                        const member *one)
{
    FOR_LAYOUT(&problem.X, run_stamped_steps, threads, &problem, &descent, &part, one);
}

INLINE void run_modal_team(layout form, pool *threads, const svmc_linear_problem *problem,
                           const svmc_descent *descent, const segment *part, const member *team,
                           int size)
{
    if (size == 1)
        run_modal_steps(form, 1, threads, problem, descent, part, team, 1);
    else
        run_modal_steps(form, TEAM, threads, problem, descent, part, team, size);
}

static void run_modal(pool *threads, svmc_linear_problem problem, svmc_descent descent, segment part,
                      const member *team, int size)
{
    if (problem.X.single)
        run_modal_team((layout){1, 1}, threads, &problem, &descent, &part, team, size);
    else
        run_modal_team((layout){1, 0}, threads, &problem, &descent, &part, team, size);
}

VECTOR_END

const momentum_loops LOOPS = {run_stamped, run_modal, total_loss, measure};
