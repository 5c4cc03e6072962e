/* A very large append is atomic and needs little heap. KVKEEP_TEST_LARGE_MIB
 * sets its size, and each test prints the peak that it saw. */
#include "inject.h"
#include "support/fixture.h"

#include <stdio.h>

typedef struct onlooker {
    int64_t position, revision;
    bool cancels;
    int looks;
} onlooker;

static bool look(void *context, uint64_t done, uint64_t total)
{
    onlooker *reader = context;
    kvk_session seen = describe(store, "chat");
    assert_equal(seen.position, reader->position);
    assert_equal(seen.revision, reader->revision);
    reader->looks++;
    return !reader->cancels || done < total / 4;
}

static void append_large(const char *what, batch_plan plan)
{
    onlooker reader = {plan.first, grow("chat", plan.layout, plan.first).revision, true, 0};
    kvk_update update = planned(plan)->update;
    update.progress = (kvk_progress){look, &reader};
    assert_refused(kvk_append(store, &update, NULL), KVK_CANCELLED, "cancel");

    reader.cancels = false;
    heap_begin();
    assert_equal(apply(&update).position, plan.first + plan.tokens);
    int64_t peak = heap_end();
    printf("%s: %.0f MiB appended with a peak heap of %.1f MiB\n", what,
           (double)describe(store, "chat").bytes / MIB, (double)peak / MIB);
    ck_assert_int_gt(reader.looks, 2);
    ck_assert_int_gt(peak, MIB);
    ck_assert_int_lt(peak, 64 * MIB);
    reopen_store();
    assert_intact("chat");
    assert_sound(store);

    heap_begin();
    assert_ok(kvk_delete(store, &plan.session, 1));
    ck_assert_int_lt(heap_end(), 64 * MIB);
    assert_equal(usage_of(store).live_bytes, 0);
}

static int64_t large_bytes(void)
{
    return setting("KVKEEP_TEST_LARGE_MIB", 256) * MIB;
}

START_TEST(prompt_of_a_large_model_from_strided_buffers)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 32, KVK_F16, 8, 128);
    int64_t tokens = large_bytes() / token_bytes(layout);
    append_large("Llama-3-8B", (batch_plan){"chat", layout, 1, tokens, .form = HEAD_MAJOR});
}
END_TEST

START_TEST(small_tokens_and_a_large_state_from_a_source)
{
    shape built = {0};
    shape_add_bytes(&built, 256);
    shape_add_state(&built, KVK_U8, 1, (uint64_t)large_bytes() / 2);
    int64_t tokens = large_bytes() / 2 / 256;
    append_large("small tokens and state",
                 (batch_plan){"chat", &built.layout, 1, tokens, .from_source = true,
                              .state_position = 1 + tokens});
}
END_TEST

/* No single layer passes a limit, but one token is more than the heap may hold. */
START_TEST(one_token_of_the_widest_rows)
{
    shape built = {0};
    for (int layer = 0; layer < 10; layer++)
        shape_add_bytes(&built, KVK_MAX_ROW_BYTES);
    append_large("widest rows", (batch_plan){"chat", &built.layout, .first = 0, .tokens = 1});
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("heap");
    TCase *tests = add_store_case(suite, "heap");
    tcase_add_test(tests, prompt_of_a_large_model_from_strided_buffers);
    tcase_add_test(tests, small_tokens_and_a_large_state_from_a_source);
    tcase_add_test(tests, one_token_of_the_widest_rows);
    return suite;
}
