/* Checksums are the same with the vector code and without, whole and in pieces. */
#include "core/hash.h"
#include "core/vector.h"
#include "support/expect.h"
#include "support/random.h"
#include "support/suite.h"

#include <stdlib.h>

static uint64_t hash_in_pieces(rng *random, const uint8_t *bytes, int64_t size)
{
    int64_t longest = INT64_C(1) << rng_between(random, 3, 13);
    hasher pieces;
    memset(&pieces, 0xa5, sizeof pieces);
    hasher_begin(&pieces);
    for (int64_t at = 0, step = 0; at < size; at += step) {
        step = rng_between(random, 0, size - at < longest ? size - at : longest);
        hasher_add(&pieces, bytes + at, (size_t)step);
    }
    return hasher_end(&pieces);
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
    assert_equal(hash_in_pieces(random, bytes, size), portable);
    vector_disabled = false;
    assert_equal(hash_bytes(bytes, (size_t)size), portable);
    assert_equal(hash_in_pieces(random, bytes, size), portable);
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
