/* Reads on any number of threads, with the vector code and without, give the pattern or an error.
 */
#include "core/numeric/vector.h"
#include "support/random.h"
#include "support/restoring.h"

#include <stdlib.h>

typedef struct manner {
    uint32_t threads;
    bool in_order, portable;
} manner;

static const manner manners[] = {
    {.threads = 1},
    {.threads = 2, .in_order = true, .portable = true},
    {.threads = 3},
    {.threads = 1, .in_order = true},
    {.threads = 2, .portable = true},
    {.threads = KVK_MAX_THREADS, .in_order = true},
};

static kvk_status read_so(restore *room, manner how)
{
    vector_disabled = how.portable;
    kvk_snapshot *snapshot = begin_with_threads(how.threads);
    kvk_status status = restore_run(room, snapshot, how.in_order ? &ignored_arrivals : NULL);
    kvk_snapshot_end(snapshot);
    return status;
}

static void assert_reads_agree(restore_plan plan, size_t first_manner, size_t step)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    restore *expected = restore_expected(plan);
    restore *actual = restore_new(find_session(snapshot, "chat"), plan);
    for (size_t i = first_manner; i < COUNT(manners); i += step) {
        set_context("form %d, shift %zu, omitted %#x, manner %zu", (int)plan.form, plan.shift,
                    plan.omitted, i);
        restore_clear(actual);
        assert_ok(read_so(actual, manners[i]));
        assert_same_layers(actual, expected);
    }
    restore_free(actual);
    restore_free(expected);
    kvk_snapshot_end(snapshot);
}

/* Half of them are written by the portable code. */
START_TEST(every_manner_of_reading_gives_the_pattern)
{
    static const kvk_range newest = {LARGE_TOKENS - 811, LARGE_TOKENS - 2};
    static const kvk_range few = {LARGE_TOKENS - 300, LARGE_TOKENS - 269};
    vector_disabled = _i % 2;
    write_large((past)_i);
    size_t turn = (size_t)_i;
    assert_reads_agree((restore_plan){.form = HEAD_MAJOR}, 0, 1);
    assert_reads_agree((restore_plan){.form = (arrangement)((_i + 2) % ARRANGEMENTS)}, turn % 3, 3);
    assert_reads_agree((restore_plan){.shift = 1 + 3 * turn, .omitted = 1U << turn}, 2, 3);
    assert_reads_agree((restore_plan){&newest, HEAD_MAJOR, .omitted = 1U << turn}, turn % 2, 2);
    for (arrangement form = 0; form < ARRANGEMENTS; form++)
        assert_reads_agree((restore_plan){&few, form, turn, 0x0f2U << form}, 0, 1);
    assert_reads_agree((restore_plan){.range = &(kvk_range){LARGE_TOKENS, LARGE_TOKENS}}, 0, 1);
}
END_TEST

static void assert_message_names(uint32_t layer, int64_t position)
{
    const char *text = strstr(kvk_error(), "layer ");
    assert_that(text, "no layer in: %s", kvk_error());
    char *rest = NULL;
    assert_equal(strtol(text + strlen("layer "), &rest, 10), layer);
    int64_t first = strtoll(rest + strcspn(rest, "0123456789"), &rest, 10);
    int64_t last = *rest == '-' ? strtoll(rest + 1, NULL, 10) : first;
    assert_that(first <= position && position <= last && last - first < 256,
                "position %d is not named in: %s", (int)position, kvk_error());
}

/* Returns the end of the damaged record's positions. */
static int64_t assert_flip_caught(restore *room, const kvk_session *session, uint32_t layer,
                                  int64_t position, rng *random)
{
    kvk_view view;
    assert_ok(kvk_view_rows(session, layer, (size_t)position % 2, position, &view));
    const uint8_t *byte = (const uint8_t *)view.data + rng_between(random, 0, KIB - 1);
    size_t how = rng_next(random) % COUNT(manners);
    set_context("layer %u, position %d, manner %zu", layer, (int)position, how);
    flip_in_view(byte);
    assert_fails(read_so(room, manners[how]), KVK_DAMAGED, "\"chat\"");
    assert_message_names(layer, position);
    flip_in_view(byte);
    return view.positions.end;
}

START_TEST(flipped_bit_is_caught_in_every_stretch)
{
    write_large((past)_i);
    rng random = {(uint64_t)_i};
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    restore *room = restore_new(session, (restore_plan){.form = HEAD_MAJOR});
    for (uint32_t layer = 0; layer < LARGE_LAYERS; layer++) {
        for (int64_t position = 0; position < LARGE_TOKENS;) {
            int64_t end = assert_flip_caught(room, session, layer, position, &random);
            position = _i == IN_BULK ? end : position + rng_between(&random, 1, 250);
        }
        assert_flip_caught(room, session, layer, LARGE_TOKENS - 1, &random);
    }
    /* Row by row through a section that is hashed in pieces, while the one before it is copied. */
    for (int64_t position = 64; _i == IN_BULK && position < 192; position++)
        assert_flip_caught(room, session, 0, position, &random);
    assert_ok(read_so(room, manners[0]));
    restore_free(room);
    kvk_snapshot_end(snapshot);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("large_reads");
    TCase *tests = add_store_case(suite, "large_reads");
    tcase_add_loop_test(tests, every_manner_of_reading_gives_the_pattern, 0, PASTS);
    tcase_add_loop_test(tests, flipped_bit_is_caught_in_every_stretch, IN_BULK, MIXED + 1);
    return suite;
}
