#include "support/script.h"

#include "support/suite.h"

static kvk_dtype random_dtype(rng *random)
{
    return rng_percent(random, 6) ? KVK_OPAQUE(rng_between(random, 0, 255))
                                  : (kvk_dtype)rng_between(random, KVK_F64, KVK_Q4_0);
}

static void add_tensor(rng *random, int64_t bytes, shape *built)
{
    kvk_dtype dtype = bytes < 4 ? KVK_U8 : random_dtype(random);
    int64_t group = kvk_dtype_bytes(dtype, 1) ? 1 : 32;
    int64_t heads = bytes < 8 ? 1 : rng_between(random, 1, 4);
    int64_t groups = bytes / heads / (int64_t)kvk_dtype_bytes(dtype, (uint64_t)group);
    if (groups > 16 && rng_percent(random, 50))
        groups -= groups % 16;
    shape_add_tensor(built, dtype, (uint32_t)heads, (uint32_t)((groups ? groups : 1) * group));
}

static void add_states(rng *random, shape *built)
{
    for (int64_t count = rng_between(random, 1, 2); count > 0; count--) {
        int64_t rows = rng_between(random, 1, 5);
        int64_t columns = rng_between(random, 1, rng_percent(random, 15) ? 50 * KIB : 40);
        shape_add_state(built, rng_percent(random, 50) ? KVK_F32 : KVK_U8, (uint64_t)rows,
                        (uint64_t)columns);
    }
}

static void slide(rng *random, shape *built)
{
    static const int64_t windows[] = {1, 3, 8, 8, 50, 700, 5000};
    int64_t window = windows[rng_between(random, 0, COUNT(windows) - 1)];
    shape_slide(built, window, rng_percent(random, 50) ? 0 : rng_between(random, 1, 6));
}

void random_shape(rng *random, uint32_t first_number, int64_t bytes, shape *built)
{
    int64_t layers = bytes < 4 ? 1 : rng_between(random, 1, MODEL_LAYERS);
    bool sliding = rng_percent(random, 40);
    bool recurrent = rng_percent(random, 25);
    uint32_t number = first_number;
    for (int64_t l = 0; l < layers; l++) {
        shape_add_layer(built, number);
        number += (uint32_t)rng_between(random, 1, 3);
        if (recurrent && rng_percent(random, 60)) {
            add_states(random, built);
            if (rng_percent(random, 70))
                continue;
        }
        int64_t tensors = bytes < 4 ? 1 : rng_between(random, 1, SHAPE_TENSORS);
        int64_t share = bytes / layers / tensors;
        for (int64_t t = 0; t < tensors; t++)
            add_tensor(random, rng_between(random, share - share / 2, share + share / 2), built);
        if (sliding && rng_percent(random, 60))
            slide(random, built);
    }
    if (rng_percent(random, 25))
        built->layout.coords = (uint32_t)rng_between(random, 1, KVK_MAX_COORDS);
}
