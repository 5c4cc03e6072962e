/* Each allocation and each LMDB call of a background writer fails in turn. The injector takes no
 * locks, so only one thread calls it at a time. */
#include "inject.h"
#include "support/queueing.h"

enum {
    UPDATES = 4
};

static kvk_status queue_all(batch *const *batches)
{
    kvk_writer_options options = kvk_writer_options_init();
    options.memory = 256 * KIB;
    options.delay_ms = LONGEST_DELAY_MS;
    kvk_writer *writer = NULL;
    CHECKED(kvk_writer_open(store, &options, &writer));
    for (int i = 0; i < UPDATES; i++)
        assert_ok(kvk_writer_append(writer, &batches[i]->update));
    return kvk_writer_close(writer);
}

START_TEST(any_failure_leaves_a_prefix_and_leaks_nothing)
{
    fault kind = (fault)(_i / 2);
    bool lasting = _i % 2;
    batch *batches[UPDATES];
    for (int64_t i = 0; i < UPDATES; i++)
        batches[i] = planned((batch_plan){"chat", &sliding_layout, 5 * i, .tokens = 5});
    int64_t nth = 1;
    for (int64_t calls = 1; nth <= calls + 1; nth++) {
        close_store();
        leaks_begin();
        reopen_store();
        fault_arm(kind, nth, lasting);
        kvk_status status = queue_all(batches);
        calls = fault_disarm();
        set_context("call %d, %s", (int)nth, fault_site());
        if (status != KVK_OK)
            assert_fails(status, kind == FAULT_ALLOCATION ? KVK_NO_MEMORY : KVK_IO, "");
        close_store();
        assert_equal(leaks_end(), 0);
        reopen_store();
        assert_equal(position_of("chat") % 5, 0);
        assert_equal(position_of("chat") / 5 == UPDATES, status == KVK_OK);
        assert_sound(store);
        if (has_session(store, "chat")) {
            assert_intact("chat");
            assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
        }
    }
    ck_assert_int_gt(nth, 4);
}
END_TEST

START_TEST(heap_is_bounded_however_much_is_queued)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 16 * KIB);
    kvk_update update = planned((batch_plan){"chat", layout, .tokens = 1})->update;
    update.window = 8;
    heap_begin();
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    for (int i = 0; i < 2000; i++)
        assert_ok(kvk_writer_append(writer, &update));
    assert_ok(kvk_writer_close(writer));
    ck_assert_int_lt(heap_end(), 4 * MIB);
    assert_equal(position_of("chat"), 2000);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("writer");
    TCase *tests = add_store_case(suite, "writer");
    tcase_add_loop_test(tests, any_failure_leaves_a_prefix_and_leaks_nothing, 0,
                        2 * FAULT_MAP_FULL);
    tcase_add_test(tests, heap_is_bounded_however_much_is_queued);
    return suite;
}
