/* The best subset under label and pair scores; part of structured_loops.c.
 *
 * All subsets of the first few labels are scored at once, as a table. The other labels are added
 * depth first, and a branch that cannot beat the best subset so far is skipped. */

enum { TABLED = 6, TABLE = 1 << TABLED, MOST_LABELS = SVMC_MOST_ENUMERATED };
/* About a second's work, which is what one integer program costs at this many labels. */
enum { MOST_NODES = 1 << (SVMC_ALWAYS_ENUMERATED - TABLED), NODES_BETWEEN_POLLS = 4096 };

typedef struct {
    int64_t width, nodes;
    pool *threads;
    const double *pairs[MOST_LABELS];      /* pairs[a][b] for b < a */
    double with_table[MOST_LABELS][TABLE]; /* a label's pair scores with each tabled subset */
    double hope[MOST_LABELS];              /* the most that its tabled and later pairs can add */
    double best;
    uint64_t best_mask;
} subset_search;

/* sums[mask] = the sum of the values that the mask selects. */
INLINE void subset_sums(const double *values, int64_t count, double *sums)
{
    vec first = {0};
    int64_t bit = 0;
    for (; bit < count && 1 << bit < LANES; bit++)
        first += choose((ivec)((lane_numbers() & (1 << bit)) != 0), splat(values[bit]), splat(0));
    store(sums, first);
    for (; bit < count; bit++)
        for (int64_t mask = 0; mask < 1 << bit; mask += LANES)
            store(sums + (1 << bit) + mask, load(sums + mask) + values[bit]);
}

/* `table` plus `score` gives the totals with the labels of `mask` on, and `gains` what each label
 * from `next` on would add to `score`. */
static void extend_subset(subset_search *search, const double *table, double score, uint64_t mask,
                          const double *gains, int64_t next)
{
    if (++search->nodes > MOST_NODES ||
        (search->nodes % NODES_BETWEEN_POLLS == 0 && svmc_pool_poll(search->threads)))
        search->best = INFINITY; /* which cuts every branch */
    vec tops = load(table);
    UNROLL for (int at = LANES; at < TABLE; at += LANES) tops = larger(load(table + at), tops);
    double top = largest_lane(tops), bound = score + top;
    if (bound > search->best) {
        uint64_t tabled = 0;
        while (tabled < TABLE - 1 && table[tabled] != top)
            tabled++;
        search->best = bound;
        search->best_mask = mask | tabled;
    }
    for (int64_t label = search->width - 1; label >= next; label--) {
        double most = gains[label] + search->hope[label];
        if (bound + most > search->best) {
            double new_table[TABLE], new_gains[MOST_LABELS];
            UNROLL for (int at = 0; at < TABLE; at += LANES)
                store(new_table + at, load(table + at) + load(search->with_table[label] + at));
            for (int64_t later = label + 1; later < search->width; later++)
                new_gains[later] = gains[later] + search->pairs[later][label];
            extend_subset(search, new_table, score + gains[label], mask | (uint64_t)1 << label,
                          new_gains, label + 1);
        }
        bound += MAX(most, 0);
    }
}

static svmc_subset best_subset(const double *coefficients, int64_t width, pool *threads)
{
    subset_search search;
    search.width = width, search.nodes = 0, search.threads = threads;
    search.best = -INFINITY, search.best_mask = 0;
    double table[TABLE] = {0};
    for (int64_t label = 0; label < width; label++) {
        const double *pairs = search.pairs[label] = coefficients + width + label * (label - 1) / 2;
        subset_sums(pairs, MIN(label, TABLED), search.with_table[label]);
        for (int64_t mask = 0; label < TABLED && mask < 1 << label; mask++)
            table[(1 << label) + mask] = table[mask] + coefficients[label] + search.with_table[label][mask];
        search.hope[label] = 0;
        for (int64_t other = 0; label >= TABLED && other < label; other++)
            search.hope[other < TABLED ? label : other] += MAX(pairs[other], 0);
    }
    /* With fewer labels than the table holds, its unused entries tie with the empty set and lose. */
    extend_subset(&search, table, 0, 0, coefficients, TABLED);
    return (svmc_subset){search.nodes <= MOST_NODES, search.best_mask};
}
