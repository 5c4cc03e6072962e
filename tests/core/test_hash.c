/* Checksums are the same with the vector code and without, by themselves and during a copy. */
#include "core/hash.h"
#include "core/numeric/vector.h"
#include "support/expect.h"
#include "support/random.h"
#include "support/suite.h"

#include <stdlib.h>

/* Part of it, or all, is taken during a copy. */
static uint64_t hash_while_copying(rng *random, const uint8_t *bytes, size_t size)
{
    size_t piece = VECTOR_STREAM_UNIT * (size_t)rng_between(random, 1, 15);
    packed_rows rows = {bytes, (size_t)rng_between(random, 0, (int64_t)(size / piece))};
    uint8_t *copy = allocate(size);
    vector_sum sum = {0};
    vector_sum_begin(&sum, bytes, size);
    for (int64_t copies = rng_between(random, 1, 3); copies > 0; copies--)
        vector_stream(copy, &rows, 1, (line){piece, 0, piece, (ptrdiff_t)piece}, &sum);
    vector_fence();
    ck_assert_mem_eq(copy, bytes, rows.rows * piece);
    free(copy);
    return vector_sum_end(&sum);
}

static uint64_t hash_while_writing(rng *random, const uint8_t *bytes, size_t size)
{
    size_t first = VECTOR_STRIPE * (size_t)rng_between(random, 0, (int64_t)size / VECTOR_STRIPE);
    uint8_t *copy = allocate(size);
    vector_sum sum;
    vector_sum_begin(&sum, copy, size);
    vector_sum_write(&sum, copy, bytes, first);
    vector_sum_write(&sum, copy + first, bytes + first, size - first);
    uint64_t hash = vector_sum_end(&sum);
    ck_assert_mem_eq(copy, bytes, size);
    free(copy);
    return hash;
}

static void assert_all_agree(rng *random, int64_t size)
{
    int64_t shift = rng_between(random, 0, 63);
    set_context("%d bytes at offset %d", (int)size, (int)shift);
    uint8_t *memory = allocate((size_t)(shift + size)), *bytes = memory + shift;
    for (int64_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)rng_next(random);
    vector_disabled = true;
    uint64_t portable = hash_bytes(bytes, (size_t)size);
    vector_disabled = false;
    assert_equal(hash_bytes(bytes, (size_t)size), portable);
    if (vector_available() && size > VECTOR_SUM_ABOVE)
        assert_equal(hash_while_copying(random, bytes, (size_t)size), portable);
    if (vector_available() && size > VECTOR_SUM_ABOVE && size % VECTOR_STRIPE == 0)
        assert_equal(hash_while_writing(random, bytes, (size_t)size), portable);
    free(memory);
}

START_TEST(every_way_of_hashing_agrees)
{
    rng random = {1};
    for (int64_t size = 0; size <= 2200; size++)
        assert_all_agree(&random, size);
    for (int64_t size = 4 * KIB; size <= 256 * KIB; size *= 2)
        for (int64_t near = -1; near <= 1; near++)
            assert_all_agree(&random, size + near);
    for (int i = 0; i < 50; i++)
        assert_all_agree(&random, rng_between(&random, 2 * KIB, 200 * KIB));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hash");
    tcase_add_test(add_case(suite, "hash"), every_way_of_hashing_agrees);
    return suite;
}
