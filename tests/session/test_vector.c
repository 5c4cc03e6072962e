/* The one-vector update, row by row as in the contract's table. */
#include "support/fixture.h"

#include <math.h>

#define VECTOR(...) (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__}))

static void assert_cache(const double *keys, size_t key_count, const double *values,
                         size_t value_count)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_equal(session->seq_len * session->layout.layers[0].tensors[0].head_size, key_count);
    double read[2][8];
    kvk_output outputs[] = {{.data = read[0]}, {.data = read[1]}};
    assert_ok(kvk_read(session, NULL, outputs, 2));
    assert_bytes(read[0], keys, key_count * sizeof *keys);
    assert_bytes(read[1], values, value_count * sizeof *values);
    kvk_snapshot_end(snapshot);
}

START_TEST(first_update_creates_the_session)
{
    kvk_change change;
    assert_ok(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(10), KVK_NO_WINDOW, &change));
    assert_change(change, 1, 0, 1);
    assert_cache(VECTOR(1), VECTOR(10));
}
END_TEST

START_TEST(update_without_a_window_appends)
{
    kvk_change change;
    assert_ok(
        kvk_append_vector(store, "chat", VECTOR(0.1, 0.2), VECTOR(0.5, 0.6), KVK_NO_WINDOW, NULL));
    assert_ok(kvk_append_vector(store, "chat", VECTOR(0.3, 0.4), VECTOR(0.7, 0.8), KVK_NO_WINDOW,
                                &change));
    assert_change(change, 2, 0, 2);
    assert_cache(VECTOR(0.1, 0.2, 0.3, 0.4), VECTOR(0.5, 0.6, 0.7, 0.8));
}
END_TEST

START_TEST(update_past_the_window_evicts_the_oldest)
{
    kvk_change change;
    assert_ok(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(10), KVK_NO_WINDOW, NULL));
    assert_ok(kvk_append_vector(store, "chat", VECTOR(2), VECTOR(20), KVK_NO_WINDOW, NULL));
    assert_ok(kvk_append_vector(store, "chat", VECTOR(3), VECTOR(30), 2, &change));
    assert_change(change, 2, 1, 3);
    assert_cache(VECTOR(2, 3), VECTOR(20, 30));
}
END_TEST

START_TEST(another_dimension_is_refused)
{
    assert_ok(kvk_append_vector(store, "chat", VECTOR(1, 2), VECTOR(1, 2), KVK_NO_WINDOW, NULL));
    assert_refused(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(1), KVK_NO_WINDOW, NULL),
                   KVK_WRONG_LAYOUT, "\"chat\"", "1", "2");
    assert_cache(VECTOR(1, 2), VECTOR(1, 2));
}
END_TEST

START_TEST(key_and_value_of_different_lengths_are_refused)
{
    if (_i)
        assert_ok(kvk_append_vector(store, "chat", VECTOR(1, 2), VECTOR(1, 2), 5, NULL));
    assert_refused(kvk_append_vector(store, "chat", VECTOR(1, 2), VECTOR(1), KVK_NO_WINDOW, NULL),
                   KVK_INVALID, "key", "value");
    assert_refused(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(1, 2), 4, NULL), KVK_INVALID,
                   "key", "value");
}
END_TEST

START_TEST(window_of_zero_or_less_is_refused)
{
    static const int64_t windows[] = {0, -1, -2, INT64_MIN};
    if (_i)
        assert_ok(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(1), 5, NULL));
    for (size_t i = 0; i < COUNT(windows); i++)
        assert_refused(kvk_append_vector(store, "chat", VECTOR(1), VECTOR(1), windows[i], NULL),
                       KVK_INVALID, "window");
}
END_TEST

START_TEST(empty_or_missing_vectors_are_refused)
{
    const double one = 1;
    assert_refused(kvk_append_vector(store, "chat", &one, 0, &one, 0, 4, NULL), KVK_INVALID, "key");
    assert_refused(kvk_append_vector(store, "chat", NULL, 1, &one, 1, 4, NULL), KVK_INVALID, "key");
    assert_refused(kvk_append_vector(store, "chat", &one, 1, NULL, 1, 4, NULL), KVK_INVALID,
                   "value");
}
END_TEST

START_TEST(session_has_one_f64_head_in_layer_0)
{
    assert_ok(kvk_append_vector(store, "chat", VECTOR(1, 2, 3), VECTOR(4, 5, 6), 9, NULL));
    shape expected = {0};
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_ok(kvk_check(session, NULL, shape_add_attention(&expected, 1, KVK_F64, 1, 3)));
    ck_assert(!session->has_ids);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(special_numbers_survive_reopening)
{
    assert_ok(
        kvk_append_vector(store, "chat", VECTOR(NAN, -0.0), VECTOR(-INFINITY, 5e-324), 1, NULL));
    reopen_store();
    assert_cache(VECTOR(NAN, -0.0), VECTOR(-INFINITY, 5e-324));
}
END_TEST

START_TEST(vector_does_not_fit_a_session_of_many_layers)
{
    grow("chat", &plain_layout, 1);
    assert_refused(kvk_append_vector(store, "chat", VECTOR(1, 2, 3, 4, 5, 6, 7, 8),
                                     VECTOR(1, 2, 3, 4, 5, 6, 7, 8), 4, NULL),
                   KVK_WRONG_LAYOUT, "\"chat\"");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vector");
    TCase *tests = add_store_case(suite, "vector");
    tcase_add_test(tests, first_update_creates_the_session);
    tcase_add_test(tests, update_without_a_window_appends);
    tcase_add_test(tests, update_past_the_window_evicts_the_oldest);
    tcase_add_test(tests, another_dimension_is_refused);
    tcase_add_loop_test(tests, key_and_value_of_different_lengths_are_refused, 0, 2);
    tcase_add_loop_test(tests, window_of_zero_or_less_is_refused, 0, 2);
    tcase_add_test(tests, empty_or_missing_vectors_are_refused);
    tcase_add_test(tests, session_has_one_f64_head_in_layer_0);
    tcase_add_test(tests, special_numbers_survive_reopening);
    tcase_add_test(tests, vector_does_not_fit_a_session_of_many_layers);
    return suite;
}
