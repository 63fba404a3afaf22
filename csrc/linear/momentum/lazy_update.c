#include "lazy_update.h"

#include <math.h>

#include "base/memory.h"

/* How far each mode may decay, as a natural logarithm. The slow one loses digits from the sum of
 * the weights; the fast one only has to stay in range. */
static const double SLOW_DECAY_LIMIT = 5, FAST_DECAY_LIMIT = 550;

static pair applied(const lazy_update *map, pair state)
{
    return unless_tiny(map->from_weight * state[0] + map->from_velocity * state[1]);
}

static double summed(const lazy_update *map, pair state)
{
    return map->summed[0] * state[0] + map->summed[1] * state[1];
}

void svmc_tabulate_updates(update_table *table, const svmc_descent *descent, double step,
                           int64_t length)
{
    lazy_update *updates_by_lag = table->updates_by_lag;
    if (!table->filled || table->step != step) {
        double pull = step * descent->alpha;
        pair reading = {1 - (1 + descent->s * descent->beta) * pull, velocity_share(descent)};
        table->readings[0] = (pair){1, 0};
        table->readings[1] = reading;
        updates_by_lag[0] = (lazy_update){{1, 0}, {0, 1}, {0, 0}};
        updates_by_lag[1] =
            (lazy_update){{reading[0], -pull}, {reading[1], descent->beta}, reading};
        table->step = step;
        table->filled = 2;
    }
    /* Each entry joins two that are half as far, so that neighbours do not wait for each other. */
    for (int64_t lag = table->filled; lag <= length; lag++) {
        const lazy_update *early = &updates_by_lag[lag / 2], *late = &updates_by_lag[lag - lag / 2];
        updates_by_lag[lag] = (lazy_update){
            applied(late, early->from_weight),
            applied(late, early->from_velocity),
            early->summed +
                (pair){summed(late, early->from_weight), summed(late, early->from_velocity)},
        };
        table->readings[lag] =
            (pair){updates_by_lag[lag].from_weight[0], updates_by_lag[lag].from_velocity[0]};
    }
    table->filled = MAX(table->filled, length + 1);
}

int64_t svmc_find_modes(modes *basis, const svmc_descent *descent, double step, int64_t length)
{
    double beta = descent->beta, pull = step * descent->alpha;
    double damping = (1 + descent->s * beta) * pull;
    /* Below this bound the modes are real and far apart, and their basis is well conditioned. */
    if (!(damping <= (1 - beta) * (1 - beta) / 8))
        return 0;
    /* One less each rate is a root of x^2 - spread * x + pull. */
    double spread = 1 - beta + damping;
    double fast_loss = (spread + sqrt(spread * spread - 4 * pull)) / 2,
           slow_loss = pull / fast_loss;
    double gap = 1 - beta - slow_loss;
    double slow_velocity = -pull / gap, fast_weight = -velocity_share(descent) / gap;
    double determinant = 1 - slow_velocity * fast_weight;
    *basis = (modes){
        .rates = {1 - slow_loss, 1 - fast_loss},
        .slow = {1, slow_velocity},
        .fast = {fast_weight, 1},
        .from_weight = (pair){1, -slow_velocity} / determinant,
        .from_velocity = (pair){-fast_weight, 1} / determinant,
        .fast_total = fast_weight / fast_loss,
    };
    if (slow_loss * (double)length > SLOW_DECAY_LIMIT)
        return 0;
    if (beta == 0) { /* the velocity moves nothing, and its mode would vanish in one step */
        basis->rates[1] = 1;
        basis->from_weight[1] = basis->from_velocity[1] = 0;
        return length;
    }
    return fast_loss < 1 ? (int64_t)MIN(FAST_DECAY_LIMIT / -log1p(-fast_loss), (double)length) : 0;
}
