/* The structured SVM and perceptron on outputs that a linear model can learn, with memory refused.
 */
#include "examples.h"
#include "structured.h"

enum { EXAMPLES = 12, PARTS = 9, ROWS = EXAMPLES * PARTS, COLUMNS = 2 * PARTS, ROUNDS = 60 };

/* The program's one constraint is that exactly one variable is 1. */
static int choose_one(void *context, int64_t example, const double *coefficients, int64_t variables,
                      int32_t *structure)
{
    int64_t best = 0;
    for (int64_t at = 0; at < variables; at++)
        best = coefficients[at] > coefficients[best] ? at : best;
    for (int64_t at = 0; at < variables; at++)
        structure[at] = at == best;
    return 0;
}

/* Each part's label shows in one feature, beside noise. */
static svmc_task make_task(svmc_task_kind kind, int container)
{
    bool is_set = kind == SVMC_LABEL_SET || kind == SVMC_LABEL_TREE;
    static const int32_t edges[] = {4, 1, 3, 1, 1, 0, 2, 0, 8, 7};
    int64_t *offsets = NEW(int64_t, EXAMPLES + 1), rows = is_set ? EXAMPLES : ROWS;
    int32_t *gold = NEW(int32_t, ROWS);
    double *values = NEW(double, rows *COLUMNS), *loss = NEW(double, ROWS);
    for (int part = 0; part < ROWS; part++) {
        int example = part / PARTS, place = part % PARTS;
        offsets[example + 1] = part + 1;
        loss[part] = 1;
        gold[part] =
            kind == SVMC_PROGRAM ? place == example % PARTS : below(kind == SVMC_CHAIN ? PARTS : 2);
        if (is_set)
            values[example * COLUMNS + 2 * place + gold[part]] = 1;
        else
            values[part * COLUMNS + gold[part]] = 1,
                                    values[part * COLUMNS + PARTS + place] = 0.125 * below(2);
    }
    bool program = kind == SVMC_PROGRAM;
    return (svmc_task){kind,
                       make_matrix(values, rows, COLUMNS, container),
                       EXAMPLES,
                       program ? 1 : PARTS,
                       offsets,
                       gold,
                       program ? loss : NULL,
                       program ? choose_one : NULL,
                       NULL,
                       edges,
                       kind == SVMC_LABEL_TREE ? LENGTH(edges) / 2 : 0};
}

/* One feasible set serves every example. */
static svmc_feasible_sets make_sets(svmc_task_kind kind)
{
    int64_t size = kind == SVMC_PROGRAM ? PARTS : PARTS * (PARTS + 1) / 2;
    int64_t *offsets = NEW(int64_t, 2), *capacity = NEW(int64_t, 1);
    int32_t *leader = NEW(int32_t, size);
    uint8_t *required = NEW(uint8_t, size);
    double *ones = NEW(double, size);
    offsets[1] = size, *capacity = 5, *required = kind == SVMC_PROGRAM;
    for (int at = 0; at < size; at++)
        leader[at] = kind == SVMC_PROGRAM ? 0 : at, ones[at] = 1;
    svmc_feasible_sets sets = {1, NEW(int64_t, EXAMPLES), capacity, offsets, leader, required};
    if (kind == SVMC_PROGRAM)
        sets.by_variable = make_matrix(ones, size, 1, CSR), sets.lower = sets.upper = ones;
    return sets;
}

static svmc_weights zero_weights(void)
{
    return (svmc_weights){NEW(double, PARTS *COLUMNS),
                          NEW(double, (PARTS + 1) * (PARTS + 1) + PARTS + SVMC_SPARE_WEIGHTS)};
}

typedef struct {
    svmc_runtime runtime;
    svmc_task task;
    const svmc_feasible_sets *sets;
    bool perceptron;
    int32_t found[ROWS];
} learning_case;

static svmc_error learn(void *argument)
{
    learning_case *c = argument;
    svmc_weights weights = zero_weights(), lag = zero_weights();
    svmc_trainer *trainer = svmc_trainer_open(&c->task, weights, c->sets, &c->runtime);
    svmc_error error = trainer ? SVMC_OK : SVMC_NO_MEMORY;
    int64_t order[EXAMPLES];
    double low[EXAMPLES], high[EXAMPLES];
    for (int at = 0; at < EXAMPLES; at++)
        order[at] = at;
    for (int round = 0; round < ROUNDS && !error; round++) {
        svmc_pass pass = {order, EXAMPLES, round % 2};
        error = c->perceptron ? svmc_perceptron_epoch(trainer, pass, lag)
                              : svmc_svm_infer(trainer, pass, 10, 3, false, low, high);
        if (!error && !c->perceptron)
            error = svmc_svm_sweep(trainer, pass, 10, low);
    }
    if (!error)
        CHECK(svmc_trainer_tally(trainer).solver_calls + svmc_trainer_tally(trainer).cache_hits ==
              ROUNDS * EXAMPLES);
    svmc_trainer_close(trainer);
    return error ? error : svmc_decode(&c->task, weights, c->found, &c->runtime);
}

static void enumeration_finds_the_best_subset(svmc_runtime runtime)
{
    double coefficients[PARTS * (PARTS + 1) / 2], best = -INFINITY, reached = NAN;
    for (int at = 0; at < LENGTH(coefficients); at++)
        coefficients[at] = bell();
    svmc_subset found;
    CHECK(svmc_best_subset(coefficients, PARTS, &found, &runtime) == SVMC_OK && found.found);
    for (uint64_t mask = 0; mask < 1 << PARTS; mask++) {
        double score = 0;
        for (int label = 0, pair = PARTS; label < PARTS; label++) {
            score += coefficients[label] * (double)(mask >> label & 1);
            for (int other = 0; other < label; other++)
                score += coefficients[pair++] * (double)(mask >> label & mask >> other & 1);
        }
        best = fmax(best, score);
        reached = mask == found.mask ? score : reached;
    }
    CHECK(reached == best);
}

void test_structured(void)
{
    FOR_EACH_ISA (isa) {
        enumeration_finds_the_best_subset((svmc_runtime){.isa = isa, .threads = 1});
        for (int variant = 0; variant < 16; variant++) {
            svmc_task_kind kind = variant % 4;
            describe("isa %d, variant %d", isa, variant);
            svmc_feasible_sets sets = make_sets(kind);
            learning_case c = {{isa, 2},
                               make_task(kind, variant / 4 % 2 ? CSR : DENSE),
                               kind == SVMC_CHAIN || kind == SVMC_LABEL_TREE ? NULL : &sets,
                               variant / 8};
            if (isa == svmc_best_isa())
                refuse_each_allocation_of(learn, &c);
            CHECK(learn(&c) == SVMC_OK && !memcmp(c.found, c.task.gold, sizeof c.found));
        }
    }
}
