/* The kernel matrix through its header alone, as another solver or a coordinator would drive it;
 * and the sizes that the public functions refuse. */
#include "examples.h"
#include "kernel/kernel_matrix.h"

enum { ROWS = 400 };

static void a_round_can_be_driven_from_outside(svmc_isa isa)
{
    dataset data = make_dataset(ROWS, 3, 2, 1);
    svmc_kernel kernel = make_kernel(KERNEL_RBF, &data);
    svmc_matrix X = make_matrix(data.values, ROWS, 3, DENSE);
    const double *gram = naive_kernel(&kernel, &data, &data);
    pool threads;
    scope memory = {0};
    layout f;
    packed_rows packed;
    svmc_pool_open(&threads, &(svmc_runtime){.isa = isa, .threads = 2});
    CHECK(svmc_pack_rows(&packed, &f, &memory, &threads, &X, 3 * ROWS, &kernel, true));
    dual d = {&packed,
              ROWS,
              1,
              NEW(int32_t, ROWS),
              NEW(uint8_t, ROWS),
              NEW(double, ROWS),
              NEW(double, ROWS),
              {NEW(double, ROWS), NEW(double, ROWS)}};
    for (int32_t id = 0; id < ROWS; id++)
        d.data_row[id] = id, d.sides[id] = (uint8_t)(1 << id % 2), d.bound[id] = 1,
        d.linear[id] = 1 - 2 * (id % 2);
    kernel_matrix *K = svmc_kernel_create(&memory, &threads, &d, 1e6, 1e6);
    svmc_kernel_begin(K, TILED);
    CHECK(svmc_kernel_restart(K, false, INFINITY));

    /* The maximal violating pair, until it meets the KKT conditions with no row shrunk. */
    kkt found;
    int shrinks = 0;
    for (svmc_kernel_scan(K, 2, &found);
         found.violation > 1e-3 || svmc_kernel_status_of(K)->active < ROWS;
         svmc_kernel_scan(K, 2, &found)) {
        if (found.violation <= 1e-3) {
            CHECK(svmc_kernel_unshrink(K, INFINITY));
            continue;
        }
        if (svmc_kernel_shrink(K, &found)) {
            shrinks++;
            continue;
        }
        int32_t up = svmc_kernel_worst(K, 0, UP), down = svmc_kernel_worst(K, 0, DOWN),
                ids[] = {up / 2, down / 2};
        double block[2][16], gradients[2], *rising = &d.value[up % 2][up / 2],
                                           *falling = &d.value[down % 2][down / 2];
        svmc_kernel_block(K, ids, 2, block, 16, gradients);
        double room_up = upper_bound(&d, ids[0], up % 2) - *rising,
               room_down = *falling - lower_bound(&d, ids[1], down % 2);
        double step =
            fmin((gradients[0] - gradients[1]) / (block[0][0] + block[1][1] - 2 * block[0][1]),
                 fmin(room_up, room_down));
        *rising = step == room_up ? upper_bound(&d, ids[0], up % 2) : *rising + step;
        *falling = step == room_down ? lower_bound(&d, ids[1], down % 2) : *falling - step;
        CHECK(svmc_kernel_update(K, ids, (double[]){step, -step}, 2) < 0);
    }
    CHECK(shrinks > 0);
    double gradients[ROWS];
    svmc_kernel_gradients(K, gradients);
    for (int id = 0; id < ROWS; id++) {
        for (int other = 0; other < ROWS; other++)
            gradients[id] += gram[id * ROWS + other] * coefficient(&d, other);
        CHECK_AT_MOST(fabs(gradients[id] - d.linear[id]), 1e-10);
    }
    svmc_kernel_release(K);
    CHECK(pool_finish(&threads, &memory) == SVMC_OK);
}

static void sizes_are_checked(void)
{
    dataset data = make_dataset(30, 3, 3, 1);
    svmc_runtime runtime = {.threads = 1};
    for (int damage = 0; damage < 5; damage++) {
        describe("damage %d", damage);
        training *t = make_training(&data, make_kernel(KERNEL_RBF, &data), NULL, DENSE, SVMC_C_SVC);
        prediction *p =
            make_prediction(&data, &data, damage == 4 ? KERNEL_PRECOMPUTED : KERNEL_RBF, DENSE);
        switch (damage) {
        case 0: t->problems.matrix.rows--, p->rows.columns--; break;
        case 1: t->problems.member_count--, p->model.vectors.rows--; break;
        case 2: t->problems.kernel.kind = p->model.kernel.kind = KERNEL_COUNT; break;
        case 3: t->settings.working_set_size = 1, p->model.classes = 0; break;
        default: t->settings.formulation = SVMC_NU_SVR, p->model.vectors.columns--;
        }
        CHECK(train(t, &runtime) == SVMC_BAD_ARGUMENT && predict(p, &runtime) == SVMC_BAD_ARGUMENT);
    }
}

void test_rounds(void)
{
    FOR_EACH_ISA (isa)
        a_round_can_be_driven_from_outside(isa);
    sizes_are_checked();
}
