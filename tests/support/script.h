/* Random layouts, and random steps on them. The same seed and the same model
 * give the same steps. About a fifth are meant to be refused. */
#ifndef TESTS_SCRIPT_H
#define TESTS_SCRIPT_H

#include "support/model.h"
#include "support/random.h"
#include "support/shapes.h"

enum {
    SCRIPT_SHAPES = 4
};

/* It must outlive the models that its steps were applied to. */
typedef struct script {
    rng random;
    int64_t largest_append; /* in bytes, unless one token is more */
    bool is_interrupted;    /* its steps may be cut short, so their outcomes must show */
    bool makes_room; /* also gc and budgets: set it if the store has only the model's sessions */
    uint32_t salt;
    shape shapes[SCRIPT_SHAPES];
} script;

/* Free it with free(). */
script *script_new(uint64_t seed, int64_t largest_append);

step script_next(script *writer, const model *now);

/* A layout whose first layer has this number, with tokens of about this size. */
void random_shape(rng *random, uint32_t first_number, int64_t bytes, shape *built);

#endif
