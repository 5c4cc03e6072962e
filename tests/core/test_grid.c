/* Strided copies give the same bytes with the vector code and without, wherever the memory lies. */
#include "core/hash.h"
#include "core/numeric/grid.h"
#include "support/expect.h"
#include "support/random.h"
#include "support/suite.h"

#include <stdlib.h>

enum {
    LINE = VECTOR_CACHE_LINE,
    HEADS = 2,
    ROOM = 128 * KIB
};

static _Alignas(LINE) uint8_t source[ROOM], portable[ROOM], vectored[ROOM];

static void fill_source(rng *random)
{
    for (size_t i = 0; i < ROOM; i++)
        source[i] = (uint8_t)rng_next(random);
}

/* Both results begin blank, with a margin, so that a stray write shows too. */
static size_t blank(size_t bytes)
{
    bytes += 4 * (size_t)LINE;
    assert_that(bytes <= ROOM, "%zu bytes do not fit", bytes);
    memset(portable, 0xa5, bytes);
    memset(vectored, 0xa5, bytes);
    return bytes;
}

static void assert_copies_agree(rng *random, const grid *layout, size_t rows, size_t shift)
{
    const uint8_t *from = source + rng_between(random, 0, LINE - 1);
    size_t row_bytes = HEADS * layout->head_bytes, packed_bytes = rows * row_bytes;
    size_t compared = blank(packed_bytes);
    vector_disabled = true;
    grid_gather(layout, from, portable + LINE + shift, rows);
    uint64_t hash = hash_bytes(from, packed_bytes);
    vector_disabled = false;
    grid_gather(layout, from, vectored + LINE + shift, rows);
    assert_bytes(vectored, portable, compared);

    size_t first = (size_t)rng_between(random, 0, (int64_t)rows);
    packed_rows runs[] = {{from, first}, {from + first * row_bytes, rows - first}};
    bool can_sum = vector_available() && packed_bytes > VECTOR_SUM_ABOVE;
    for (int summing = 0; summing <= can_sum; summing++) {
        compared = blank(HEADS * (size_t)layout->head);
        vector_disabled = true;
        grid_scatter(layout, runs, COUNT(runs), portable + LINE + shift, NULL);
        vector_disabled = false;
        vector_sum sum = {0};
        if (summing)
            vector_sum_begin(&sum, from, packed_bytes);
        grid_scatter(layout, runs, COUNT(runs), vectored + LINE + shift, summing ? &sum : NULL);
        grid_finish();
        assert_bytes(vectored, portable, compared);
        if (summing)
            assert_equal(vector_sum_end(&sum), hash);
    }
}

static void assert_transposes(rng *random, size_t size, size_t elements, size_t rows, size_t shift)
{
    /* Packed, in whole cache lines, and at an odd distance. */
    size_t bytes = rows * size, spacings[] = {bytes, (bytes + LINE - 1) / LINE * LINE, bytes + 3};
    for (size_t i = 0; i < COUNT(spacings); i++) {
        set_context("%zu rows of %zu elements, %zu apart, at offset %zu", rows, elements,
                    spacings[i], shift);
        grid layout = {.token = (ptrdiff_t)size,
                       .head = (ptrdiff_t)(elements * spacings[i]),
                       .element = (ptrdiff_t)spacings[i],
                       .heads = HEADS,
                       .head_bytes = elements * size,
                       .element_bytes = size};
        assert_copies_agree(random, &layout, rows, shift);
    }
}

START_TEST(transposing_agrees_at_every_size_and_alignment)
{
    rng random = {1};
    fill_source(&random);
    size_t size = 2U << (unsigned)_i;
    for (size_t rows = 1; rows <= BAND_ARRAYS + 40; rows++)
        assert_transposes(&random, size, (size_t)rng_between(&random, 2, 70), rows, 0);
    for (size_t elements = 2; elements <= 70; elements++)
        assert_transposes(&random, size, elements, LINE / size / (1 + elements % 2), 0);
    for (size_t shift = 0; shift < LINE; shift++)
        assert_transposes(&random, size, 41, (size_t)rng_between(&random, 64, 100), shift);
}
END_TEST

START_TEST(streaming_agrees_at_every_size_and_alignment)
{
    rng random = {2};
    fill_source(&random);
    for (size_t bytes = 8; bytes <= 520; bytes += 8)
        for (size_t shift = 0; shift < LINE; shift++) {
            size_t rows = (size_t)rng_between(&random, 1, 20);
            size_t token = bytes + LINE * (size_t)rng_between(&random, 0, 1);
            set_context("%zu rows of %zu bytes, %zu apart, at offset %zu", rows, bytes, token,
                        shift);
            grid layout = {(ptrdiff_t)token, (ptrdiff_t)(rows * token), 0, HEADS, bytes, bytes};
            assert_copies_agree(&random, &layout, rows, shift);
        }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("grid");
    TCase *tests = add_case(suite, "grid");
    tcase_add_loop_test(tests, transposing_agrees_at_every_size_and_alignment, 0, 2);
    tcase_add_test(tests, streaming_agrees_at_every_size_and_alignment);
    return suite;
}
