/* Bits flipped in data.mdb give errors that say where, and never wrong numbers. */
#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct findings {
    int count;
    char session[KVK_MAX_NAME + 1], message[1024];
} findings;

static void note_problem(void *context, const char *session, const char *message)
{
    findings *found = context;
    if (found->count++ == 0) {
        snprintf(found->session, sizeof found->session, "%s", session ? session : "");
        snprintf(found->message, sizeof found->message, "%s", message);
    }
}

static findings assert_verify_blames(const char *name)
{
    findings found = {0};
    kvk_verify_options options = kvk_verify_options_init();
    options.problem = note_problem;
    options.context = &found;
    assert_fails(kvk_verify(store, &options), KVK_DAMAGED, name);
    ck_assert_str_eq(found.session, name);
    return found;
}

/* Finds the bytes by their content, with any stale copies, so it needs no knowledge of the format.
 */
static void damage(const void *bytes, size_t length)
{
    close_store();
    size_t size = 0;
    uint8_t *file = read_file(DATA_PATH, &size);
    const uint8_t *found = memmem(file, size, bytes, length);
    assert_that(found, "the bytes to damage are not in the file");
    for (; found; found = memmem(found + 1, size - (size_t)(found + 1 - file), bytes, length))
        flip_bit(DATA_PATH, found - file + (int64_t)length - 1);
    free(file);
    reopen_store();
}

static void damage_row(const kvk_layer *layer, size_t tensor, int64_t position)
{
    size_t size = kvk_row_bytes(&layer->tensors[tensor]);
    uint8_t *row = allocate(size);
    pattern_row(0, layer, tensor, position, row);
    damage(row + size - 16, 16);
    free(row);
}

/* The message has "position P" or "positions A-B", and that includes `position`. */
static void assert_names_position(const char *message, int64_t position)
{
    const char *text = strstr(message, "position");
    assert_that(text, "no position in: %s", message);
    char *end = NULL;
    int64_t first = strtoll(text + strcspn(text, "0123456789"), &end, 10);
    int64_t last = *end == '-' ? strtoll(end + 1, NULL, 10) : first;
    assert_that(first <= position && position <= last, "wrong positions in: %s", message);
}

static void assert_deletable(const char *name)
{
    assert_verify_blames(name);
    assert_ok(kvk_delete(store, &name, 1));
    assert_equal(usage_of(store).live_bytes, 0);
}

static const struct {
    uint32_t head_size;
    int64_t tokens, appends, position;
} places[] = {
    {8, 1, 5, 4},       {8, 9000, 1, 4500}, {500, 1, 100, 50},
    {500, 700, 1, 699}, {20000, 1, 6, 0},   {100000, 9, 1, 7},
};

START_TEST(damaged_row_names_session_layer_and_positions)
{
    shape built = {0};
    shape_add_attention(&built, 3, KVK_F16, 1, places[_i].head_size);
    built.layers[1].number = 17;
    built.layers[2].number = 18;
    for (int64_t i = 0; i < places[_i].appends; i++)
        grow("chat", &built.layout, places[_i].tokens);
    int64_t position = places[_i].position;
    damage_row(&built.layers[1], 1, position);

    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_fails(compare_read(session, NULL, NULL, NULL, HEAD_MAJOR), KVK_DAMAGED, "\"chat\"",
                 "layer 17");
    assert_names_position(kvk_error(), position);
    kvk_range one = {position, position + 1};
    assert_fails(compare_read(session, &built.layers[1], &one, NULL, TOKEN_MAJOR), KVK_DAMAGED,
                 "layer 17");
    kvk_view view;
    assert_fails(kvk_view_rows(session, 17, 1, position, &view), KVK_DAMAGED, "layer 17");
    assert_ok(compare_read(session, &built.layers[0], NULL, NULL, TOKEN_MAJOR));
    assert_ok(compare_read(session, &built.layers[2], NULL, NULL, TOKEN_MAJOR));
    kvk_snapshot_end(snapshot);

    findings found = assert_verify_blames("chat");
    ck_assert_ptr_nonnull(strstr(found.message, "layer 17"));
    assert_names_position(found.message, position);
    assert_deletable("chat");
}
END_TEST

START_TEST(other_sessions_are_unharmed)
{
    grow("chat", &plain_layout, 5);
    grow("other", &plain_layout, 4);
    damage_row(&plain_layout.layers[0], 0, 4);
    grow("other", &plain_layout, 1);
    assert_intact("other");
    kvk_verify_options options = kvk_verify_options_init();
    options.sessions = (const char *[]){"other"};
    options.session_count = 1;
    assert_ok(kvk_verify(store, &options));
    assert_equal(assert_verify_blames("chat").count, 1);
    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
}
END_TEST

START_TEST(skipping_checksums_lets_damage_through)
{
    grow("chat", &plain_layout, 5);
    damage_row(&plain_layout.layers[0], 0, 2);
    kvk_read_options options = kvk_read_options_init();
    options.skip_checksums = true;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    assert_fails(compare_content(find_session(snapshot, "chat"), NULL, 0), CONTENT_DIFFERS,
                 "layer 0");
    kvk_snapshot_end(snapshot);
    assert_deletable("chat");
}
END_TEST

/* Packing small tokens together rewrites them, which must not give damage a new checksum. */
START_TEST(later_changes_do_not_hide_damage)
{
    grow("chat", &plain_layout, 5);
    damage_row(&plain_layout.layers[1], 0, 2);
    kvk_status status = KVK_OK;
    if (_i == 0)
        status = kvk_rewind(store, "chat", 4, NULL);
    if (_i == 1)
        status = kvk_trim(store, "chat", 4, KVK_UNSET, NULL);
    for (int i = 0; status == KVK_OK && i < 5000; i++) {
        kvk_update update = next_tokens("chat", &plain_layout, 1);
        status = kvk_append(store, &update, NULL);
    }
    assert_that(status == KVK_OK || status == KVK_DAMAGED, "%s", kvk_error());
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(compare_content(find_session(snapshot, "chat"), NULL, 0), KVK_DAMAGED, "layer 1");
    kvk_snapshot_end(snapshot);
    assert_deletable("chat");
}
END_TEST

static kvk_status read_all_of(const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = NULL;
    const kvk_field *fields = NULL;
    const kvk_span *spans = NULL;
    size_t count = 0;
    kvk_status status = kvk_find(snapshot, name, &session);
    if (status == KVK_OK)
        status = compare_content(session, NULL, 0);
    if (status == KVK_OK)
        status = kvk_read_metadata(session, &fields, &count);
    if (status == KVK_OK)
        status = kvk_read_spans(session, &spans, &count);
    kvk_snapshot_end(snapshot);
    return status;
}

START_TEST(every_other_part_of_a_session_is_checked_too)
{
    kvk_layout layout = hybrid_layout;
    layout.coords = 2;
    batch *made = planned((batch_plan){"chat", &layout, .tokens = 9, .state_position = 9});
    kvk_span span = pattern_span(0, 1, 4);
    made->update.spans = &span;
    made->update.span_count = 1;
    made->update.metadata = &(kvk_field){"title", "a distinctive title"};
    made->update.metadata_count = 1;
    made->update.model = &(kvk_model){.name = "a distinctive model"};
    apply(&made->update);
    const struct {
        const void *bytes;
        size_t length;
    } parts[] = {
        {&made->ids[4], 4}, {&made->coords[4], 8},     {made->state[1], 16},
        {span.digest, 16},  {"distinctive title", 17}, {"distinctive model", 17},
        {"recurrent", 9},
    };
    damage(parts[_i].bytes, parts[_i].length);
    assert_fails(read_all_of("chat"), KVK_DAMAGED, "\"chat\"");
    assert_deletable("chat");
}
END_TEST

START_TEST(right_rows_in_the_wrong_place_are_damage)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 100 * KIB);
    grow("chat", layout, 1);
    grow("chat", layout, 1);
    close_store();

    /* With the margins, the checksums beside the rows are swapped as well. */
    enum {
        ROW = 100 * 1024,
        MARGIN = 64
    };
    static uint8_t held[ROW + 2 * MARGIN];
    size_t size = 0;
    uint8_t *file = read_file(DATA_PATH, &size);
    uint8_t *rows[2];
    for (int i = 0; i < 2; i++) {
        pattern_row(0, &built.layers[0], 0, i, held);
        rows[i] = memmem(file, size, held, ROW);
        assert_that(rows[i], "row %d is not in the file", i);
    }
    size_t before = (size_t)(rows[0] - file) % 4096 - 16;
    memcpy(held, rows[0] - before, before + ROW + MARGIN);
    memcpy(rows[0] - before, rows[1] - before, before + ROW + MARGIN);
    memcpy(rows[1] - before, held, before + ROW + MARGIN);
    write_file(DATA_PATH, file, size);
    free(file);

    reopen_store();
    assert_fails(read_all_of("chat"), KVK_DAMAGED, "\"chat\"", "layer 0");
    assert_deletable("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("damage");
    TCase *tests = add_store_case(suite, "damage");
    tcase_add_loop_test(tests, damaged_row_names_session_layer_and_positions, 0, COUNT(places));
    tcase_add_test(tests, other_sessions_are_unharmed);
    tcase_add_test(tests, skipping_checksums_lets_damage_through);
    tcase_add_loop_test(tests, later_changes_do_not_hide_damage, 0, 3);
    tcase_add_loop_test(tests, every_other_part_of_a_session_is_checked_too, 0, 7);
    tcase_add_test(tests, right_rows_in_the_wrong_place_are_damage);
    return suite;
}
