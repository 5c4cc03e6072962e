/* A shared block keeps only the records that its entries reach, and is verified once. */
#include "session/flips.h"
#include "session/records.h"
#include "session/talk.h"
#include "storage/blocks/references.h"

#include <stdio.h>

enum {
    TOKEN_BYTES = 8000, /* a record each, unless they come in bulk */
    TOKENS = 100
};

static shape wide;

static const kvk_layout *wide_layout(void)
{
    return wide.layout.layer_count ? &wide.layout : shape_add_bytes(&wide, TOKEN_BYTES);
}

static void fork_at(const char *from, const char *to, int64_t position)
{
    assert_ok(kvk_fork(store, from, to, position, NULL, NULL));
}

static void delete_one(const char *session)
{
    assert_ok(kvk_delete(store, &session, 1));
}

static int64_t stored_tokens(void)
{
    return (int64_t)usage_of(store).live_bytes / (TOKEN_BYTES + 40);
}

static void make_family(void)
{
    grow("whole", wide_layout(), TOKENS);
    fork_at("whole", "three", 3);
    fork_at("whole", "half", 50);
    fork_at("half", "also half", KVK_UNSET);
}

START_TEST(records_go_with_the_last_entry_that_reaches_them)
{
    make_family();
    assert_equal(stored_tokens(), TOKENS);
    delete_one("whole");
    assert_equal(stored_tokens(), 50);
    assert_ok(kvk_rewind(store, "half", 20, NULL));
    assert_equal(stored_tokens(), 50);
    assert_intact("also half");
    assert_ok(kvk_rewind(store, "also half", 30, NULL));
    assert_equal(stored_tokens(), 30);
    assert_sound(store);
    delete_one("half");
    assert_equal(stored_tokens(), 30);
    delete_one("also half");
    assert_equal(stored_tokens(), 3);
    assert_intact("three");
}
END_TEST

START_TEST(every_group_of_a_bulk_block_is_cut)
{
    shape deep = {0};
    grow("whole", shape_add_attention(&deep, 8, KVK_F16, 8, 128), 400);
    uint64_t before = usage_of(store).live_bytes;
    fork_at("whole", "three", 3);
    delete_one("whole");
    ck_assert_uint_lt(usage_of(store).live_bytes, before / 10);
    assert_intact("three");
}
END_TEST

static uint64_t bytes_written_to_share_and_release(void)
{
    uint64_t before = bytes_written(store);
    fork_at("whole", "next", 60);
    assert_ok(kvk_rewind(store, "whole", describe(store, "whole").position - 10, NULL));
    delete_one("next");
    return bytes_written(store) - before;
}

START_TEST(the_cost_does_not_grow_with_the_sharers)
{
    make_family();
    uint64_t few = bytes_written_to_share_and_release();
    for (int i = 0; i < 2000; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        fork_at("whole", name, 1 + i % 50);
    }
    uint64_t live = usage_of(store).live_bytes;
    ck_assert_uint_le(bytes_written_to_share_and_release(), few + 500);
    ck_assert_uint_ge(live - usage_of(store).live_bytes, (uint64_t)10 * TOKEN_BYTES);
}
END_TEST

START_TEST(a_block_of_format_1_is_counted_once_it_has_a_single_entry)
{
    make_family();
    forget_format_2(store);
    fork_at("whole", "ten", 10);
    assert_sound(store);
    assert_ok(kvk_delete(store, (const char *[]){"ten", "three", "half", "also half"}, 4));
    assert_intact("whole");
    fork_at("whole", "three", 3);
    delete_one("whole");
    assert_equal(stored_tokens(), 3);
}
END_TEST

/* Damages each count of an end at row 50: its value, or its key so that it sorts too early. */
static kvk_status spoil_ends(txn *in, void *in_key)
{
    for (uint64_t block = 1; block < in->totals.next_id; block++) {
        key name = key_block_end(block, 50);
        uint8_t copy[sizeof(uint64_t) + SEAL_BYTES], *room = NULL;
        slice value;
        TRY(table_get(in, &name, &value));
        if (!value.data)
            continue;
        memcpy(copy, value.data, sizeof copy);
        TRY(table_delete(in, &name));
        *(*(bool *)in_key ? &name.bytes[KEY_ID_END] : copy) ^= 1U;
        TRY(table_reserve(in, &name, sizeof copy, &room));
        memcpy(room, copy, sizeof copy);
    }
    return KVK_OK;
}

START_TEST(a_damaged_count_costs_no_session_its_rows)
{
    make_family();
    assert_ok(txn_write(store, spoil_ends, &(bool){_i % 2}));
    assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, "reference count");
    if (_i / 2)
        assert_ok(kvk_repair(store, NULL));
    delete_one("whole");
    assert_intact("half");
    assert_intact("three");
}
END_TEST

typedef struct watcher {
    uint64_t done, total;
    int reports_at_the_end;
    char named[256];
} watcher;

static bool note_progress(void *context, uint64_t done, uint64_t total)
{
    watcher *seen = context;
    assert_that(seen->done <= done && done <= total, "the progress is out of order");
    seen->done = done;
    seen->total = total;
    seen->reports_at_the_end += done == total;
    return true;
}

static void note_problem(void *context, const char *session, const char *message)
{
    watcher *seen = context;
    size_t used = strlen(seen->named);
    assert_that(strstr(message, "layer 0"), "\"%s\" names no layer", message);
    (void)snprintf(seen->named + used, sizeof seen->named - used, "%s,", session);
}

static kvk_status verify_watching(watcher *seen)
{
    kvk_verify_options options = kvk_verify_options_init();
    options.progress = (kvk_progress){note_progress, seen};
    options.problem = note_problem;
    options.context = seen;
    return kvk_verify(store, &options);
}

START_TEST(verify_checks_shared_rows_once)
{
    int64_t tokens = _i ? 10 * TOKENS : TOKENS;
    grow("whole", wide_layout(), tokens);
    for (int i = 0; i < 30; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        fork_at("whole", name, tokens - i);
        if (i % 3 == 0)
            assert_ok(kvk_trim(store, name, 20 + i, 2, NULL));
    }
    watcher seen = {0};
    assert_ok(verify_watching(&seen));
    ck_assert_uint_ge(seen.total, (uint64_t)tokens * TOKEN_BYTES);
    ck_assert_uint_lt(seen.total, (uint64_t)tokens * TOKEN_BYTES * 11 / 10);
    /* Rows that were checked again would have brought it there early. */
    assert_equal(seen.reports_at_the_end, 1);
}
END_TEST

START_TEST(verify_names_every_session_that_has_a_damaged_row)
{
    uint8_t row[TOKEN_BYTES];
    make_family();
    pattern_row(0, wide_layout()->layers, 0, 40, row);
    assert_that(flip_in_bytes(store, row, sizeof row), "the row is not stored");
    watcher seen = {0};
    assert_fails(verify_watching(&seen), KVK_DAMAGED, "3 problems");
    ck_assert_str_eq(seen.named, "also half,half,whole,");
    assert_ok(kvk_repair(store, NULL));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shared_blocks");
    TCase *tests = add_store_case(suite, "shared_blocks");
    tcase_add_test(tests, records_go_with_the_last_entry_that_reaches_them);
    tcase_add_test(tests, every_group_of_a_bulk_block_is_cut);
    tcase_add_test(tests, the_cost_does_not_grow_with_the_sharers);
    tcase_add_test(tests, a_block_of_format_1_is_counted_once_it_has_a_single_entry);
    tcase_add_loop_test(tests, a_damaged_count_costs_no_session_its_rows, 0, 4);
    tcase_add_loop_test(tests, verify_checks_shared_rows_once, 0, 2);
    tcase_add_test(tests, verify_names_every_session_that_has_a_damaged_row);
    return suite;
}
