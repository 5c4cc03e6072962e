/* Stands in for libFuzzer in the ordinary build, so that the targets cannot rot. */
#include "fuzz.h"

#include "support/files.h"
#include "support/random.h"
#include "support/suite.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MUTANTS = 300
};

static uint8_t *read_seed(size_t index, size_t *size)
{
    char path[32];
    snprintf(path, sizeof path, SEEDS "/%zu", index);
    return read_file(path, size);
}

START_TEST(seeds_are_accepted_and_some_mutants_refused)
{
    LLVMFuzzerInitialize(NULL, NULL);
    size_t seeds = entry_count(SEEDS);
    size_t size = 0;
    size_t refused = 0;
    ck_assert_uint_gt(seeds, 0);
    for (size_t i = 0; i < seeds; i++) {
        uint8_t *data = read_seed(i, &size);
        ck_assert_msg(fuzz_input(data, size), "seed %zu is refused: %s", i, kvk_error());
        free(data);
    }
    rng random = {1};
    for (size_t i = 0; i < MUTANTS; i++) {
        uint8_t *data = read_seed(rng_next(&random) % seeds, &size);
        data[rng_next(&random) % size] ^= (uint8_t)(1U << rng_next(&random) % 8);
        refused += !fuzz_input(data, size);
        free(data);
    }
    ck_assert_uint_gt(refused, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("fuzz");
    tcase_add_test(add_case(suite, "seeds"), seeds_are_accepted_and_some_mutants_refused);
    return suite;
}
