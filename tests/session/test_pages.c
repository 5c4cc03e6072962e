/* Reads and writes through a block table, held against the pattern that flat calls give. */
#include "core/numeric/vector.h"
#include "support/fixture.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_TENSORS 8
#define UNTOUCHED 0xEE

typedef struct pool_plan {
    const kvk_layout *layout;
    kvk_range positions; /* that the table covers */
    int64_t page_tokens;
    arrangement form;
    size_t skew; /* of each page from a cache line */
} pool_plan;

/* Its table begins as all -1. */
typedef struct pool {
    pool_plan plan;
    kvk_pages pages;
    int32_t *table;
    size_t count;
    const kvk_layer *layers[MOST_TENSORS];
    buffer first[MOST_TENSORS]; /* page 0, whose `memory` and `size` are the whole pool's */
    ptrdiff_t strides[MOST_TENSORS];
    kvk_input inputs[MOST_TENSORS];
    kvk_output outputs[MOST_TENSORS];
} pool;

static void add_tensor(pool *to, const kvk_layer *layer, const kvk_tensor *tensor)
{
    size_t i = to->count++;
    buffer page = buffer_new(tensor, to->plan.page_tokens, to->plan.form), *all = &to->first[i];
    size_t stride = (page.size + to->plan.skew + 63) / 64 * 64;
    *all = page;
    all->size = stride * (size_t)to->pages.pool_pages;
    all->memory = memset(aligned_alloc(64, all->size), UNTOUCHED, all->size);
    all->data = all->memory + to->plan.skew + (page.data - page.memory);
    free(page.memory);
    to->layers[i] = layer;
    to->strides[i] = (ptrdiff_t)stride;
    to->inputs[i] = buffer_input(all);
    to->outputs[i] = buffer_output(all);
}

static pool *pool_new(pool_plan plan)
{
    pool *made = allocate(sizeof *made);
    int64_t count = (plan.positions.end - plan.positions.begin - 1) / plan.page_tokens + 1;
    made->plan = plan;
    made->table = allocate((size_t)count * sizeof *made->table);
    memset(made->table, 0xFF, (size_t)count * sizeof *made->table);
    made->pages = kvk_pages_init(made->table, (size_t)count);
    made->pages.first = plan.positions.begin;
    made->pages.page_tokens = plan.page_tokens;
    made->pages.pool_pages = count + 1;
    made->pages.page_strides = made->strides;
    for (size_t l = 0; l < plan.layout->layer_count; l++)
        for (size_t t = 0; t < plan.layout->layers[l].tensor_count; t++)
            add_tensor(made, &plan.layout->layers[l], &plan.layout->layers[l].tensors[t]);
    return made;
}

static void pool_free(pool *made)
{
    for (size_t i = 0; i < made->count; i++)
        free(made->first[i].memory);
    free(made->table);
    free(made);
}

/* Gives these positions pages, of which no two follow one another, and one tensor its rows. */
static void fill_tensor(pool *in, size_t i, kvk_range positions)
{
    for (int64_t position = positions.begin; position < positions.end; position++) {
        int64_t at = position - in->pages.first, entry = at / in->pages.page_tokens;
        in->table[entry] = (int32_t)(in->pages.pool_pages - 1 - entry);
        buffer page = in->first[i];
        page.data += in->table[entry] * in->strides[i];
        buffer_fill(&page, at % in->pages.page_tokens, 0, in->layers[i], position);
    }
}

/* Fills in what each layer keeps of these positions, in a session that ends with them. */
static pool *filled(pool *in, kvk_range positions)
{
    for (size_t i = 0; i < in->count; i++) {
        kvk_ranges kept =
            kvk_layer_holds(in->layers[i], &(kvk_ranges){1, {positions}}, positions.end);
        for (size_t r = 0; r < kept.count; r++)
            fill_tensor(in, i, kept.at[r]);
    }
    return in;
}

static kvk_update update_from(const pool *in, int64_t tokens)
{
    kvk_update update = kvk_update_init("chat");
    update.layout = in->plan.layout;
    update.tokens = tokens;
    update.inputs = in->inputs;
    update.input_count = in->count;
    update.pages = &in->pages;
    return update;
}

static void assert_same_pools(const pool *actual, const pool *expected)
{
    for (size_t i = 0; i < actual->count; i++)
        assert_bytes(actual->first[i].memory, expected->first[i].memory, actual->first[i].size);
}

static bool count_layer(void *count, uint32_t layer)
{
    (void)layer;
    ++*(size_t *)count;
    return true;
}

/* Reads with the table of `expected`, and compares every byte of the pools. It frees `expected`. */
static void assert_reads_as(pool *expected, const kvk_range *range, uint32_t threads, bool in_order)
{
    pool *actual = pool_new(expected->plan);
    size_t wanted = 0, reported = 0;
    for (size_t i = 0; i < actual->count; i++) {
        if (!expected->outputs[i].data)
            actual->outputs[i].data = NULL;
        else
            wanted += i == 0 || actual->layers[i - 1] != actual->layers[i] ||
                      !actual->outputs[i - 1].data;
    }
    kvk_read_options options = kvk_read_options_init();
    options.threads = threads;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    assert_ok(kvk_read_pages(find_session(snapshot, "chat"), range, actual->outputs, actual->count,
                             &expected->pages,
                             in_order ? &(kvk_arrivals){count_layer, &reported} : NULL));
    kvk_snapshot_end(snapshot);
    assert_equal(reported, in_order ? wanted : 0);
    assert_same_pools(actual, expected);
    pool_free(actual);
    pool_free(expected);
}

static void queue(const kvk_update *update)
{
    kvk_writer_options options = kvk_writer_options_init();
    options.memory = MIB;
    kvk_writer *writer = NULL;
    assert_ok(kvk_writer_open(store, &options, &writer));
    assert_ok(kvk_writer_append(writer, update));
    assert_ok(kvk_writer_close(writer));
}

static pool_plan random_plan(rng *random, const kvk_layout *layout, kvk_range positions)
{
    static const int64_t sizes[] = {1, 5, 16, 16, 32, 100, 128};
    int64_t page_tokens = sizes[rng_between(random, 0, COUNT(sizes) - 1)];
    positions.begin -= rng_between(random, 0, positions.begin < 40 ? positions.begin : 40);
    int64_t form = rng_percent(random, 40) ? TRANSPOSED : rng_between(random, 0, ARRANGEMENTS - 1);
    return (pool_plan){layout, positions, page_tokens, (arrangement)form,
                       rng_percent(random, 50) ? 0 : (size_t)rng_between(random, 1, 63)};
}

static void random_layout(rng *random, shape *built)
{
    static const kvk_dtype dtypes[] = {KVK_BF16, KVK_F32, KVK_F16, KVK_F32, KVK_F64, KVK_U8};
    for (uint32_t l = 0; l < 3; l++) {
        shape_add_layer(built, l);
        for (int64_t t = rng_between(random, 1, 2); t > 0; t--) {
            bool quantised = rng_percent(random, 10);
            shape_add_tensor(built, quantised ? KVK_Q8_0 : dtypes[rng_between(random, 0, 5)],
                             (uint32_t)rng_between(random, 1, 3),
                             quantised ? 32 : (uint32_t)rng_between(random, 1, 80));
        }
        if (l > 0 && rng_percent(random, 40))
            shape_slide(built, rng_between(random, 1, 300), rng_between(random, 0, 3));
    }
}

static void write_at_random(rng *random, const kvk_layout *layout, kvk_range added)
{
    pool *from = filled(pool_new(random_plan(random, layout, added)), added);
    kvk_update update = update_from(from, added.end - added.begin);
    if (rng_percent(random, 30)) {
        update.expect_position = added.begin;
        queue(&update);
    } else {
        apply(&update);
    }
    pool_free(from);
}

static void read_at_random(rng *random, const kvk_layout *layout, int64_t end)
{
    kvk_range range = {0, end};
    bool whole = rng_percent(random, 30);
    if (!whole) {
        range.begin = rng_between(random, 0, end - 1);
        range.end = rng_between(random, range.begin + 1, end);
    }
    pool *expected = pool_new(random_plan(random, layout, range));
    for (size_t i = 0; i < expected->count; i++)
        if (!whole && (expected->layers[i]->sliding || rng_percent(random, 20)))
            expected->outputs[i].data = NULL;
        else if (!whole)
            fill_tensor(expected, i, range);
    assert_reads_as(whole ? filled(expected, range) : expected, whole ? NULL : &range, 1,
                    rng_percent(random, 50));
}

START_TEST(paged_calls_agree_with_flat_ones)
{
    int64_t seed = setting("KVKEEP_TEST_SEED", 1) + _i, end = 0;
    rng random = {mix((uint64_t)seed, 2)};
    shape built = {0};
    random_layout(&random, &built);
    for (int64_t round = 0; round < 8; round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, seed, round);
        vector_disabled = rng_percent(&random, 15);
        int64_t tokens = rng_between(&random, 1, round % 4 == 1 ? 2500 : round % 2 ? 2 : 150);
        write_at_random(&random, &built.layout, (kvk_range){end, end + tokens});
        end += tokens;
        assert_intact("chat");
        read_at_random(&random, &built.layout, end);
    }
    vector_disabled = false;
}
END_TEST

/* So much is staged on its way in, and spread over threads on its way out. */
START_TEST(large_calls_are_exact)
{
    static const struct {
        kvk_dtype dtype;
        int64_t page_tokens;
        arrangement form;
        size_t skew;
    } cases[] = {{KVK_F32, 128, TRANSPOSED, 0},  {KVK_BF16, 128, TRANSPOSED, 0},
                 {KVK_BF16, 16, TRANSPOSED, 0},  {KVK_F32, 32, TRANSPOSED, 16},
                 {KVK_BF16, 16, TRANSPOSED, 32}, {KVK_F32, 16, HEAD_MAJOR, 0},
                 {KVK_F32, 16, REVERSED, 0}};
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 2, cases[_i].dtype, 3, 64);
    kvk_range all = {0, 17 * MIB / token_bytes(layout)}, inner = {3, all.end - 5};
    pool_plan plan = {layout, all, cases[_i].page_tokens, cases[_i].form, cases[_i].skew};
    pool *from = filled(pool_new(plan), all);
    kvk_update update = update_from(from, all.end);
    apply(&update);
    pool_free(from);
    assert_intact("chat");
    assert_reads_as(filled(pool_new(plan), inner), &inner, 1 + (uint32_t)_i % 3, _i % 2);
}
END_TEST

/* Written out by hand, so that the test's own pools cannot share a mistake with the library. */
START_TEST(table_means_what_the_header_says)
{
    static const uint8_t rows[][2][2] = {
        {{31, 32}, {0, 0}}, {{0, 0}, {0, 0}}, {{11, 12}, {21, 22}}};
    shape built = {0};
    shape_add_layer(&built, 0);
    shape_add_tensor(&built, KVK_U8, 1, 2);
    kvk_pages pages = kvk_pages_init((const int32_t[]){2, 0}, 2);
    pages.page_tokens = 2;
    pages.pool_pages = 3;
    pages.page_strides = (const ptrdiff_t[]){sizeof *rows};
    kvk_update update = kvk_update_init("chat");
    update.layout = &built.layout;
    update.tokens = 3;
    update.inputs = &(kvk_input){.data = rows};
    update.input_count = 1;
    update.pages = &pages;
    apply(&update);

    float read[3][2][2] = {0};
    static const float expected[3][2][2] = {{{0}}, {{21, 22}, {31, 32}}, {{0}}};
    pages.table = (const int32_t[]){1, -1};
    pages.first = 1;
    pages.page_strides = (const ptrdiff_t[]){sizeof *read};
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(kvk_read_pages(find_session(snapshot, "chat"), &(kvk_range){1, 3},
                             &(kvk_output){.data = read, .dtype = KVK_F32}, 1, &pages, NULL));
    assert_bytes(read, expected, sizeof expected);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(sliding_layer_needs_no_pages_before_its_window)
{
    shape built = {0};
    shape_add_attention(&built, 1, KVK_F16, 2, 4);
    shape_slide(&built, 6, 2);
    kvk_range all = {0, 50};
    pool *from = filled(pool_new((pool_plan){&built.layout, all, .page_tokens = 4}), all);
    assert_equal(from->table[5], -1);
    kvk_update update = update_from(from, all.end);
    update.flags = KVK_EXPECT_NEW;
    if (_i)
        queue(&update);
    else
        apply(&update);
    assert_holds(store, "chat", 0, "0-1 44-49");
    assert_intact("chat");
    assert_reads_as(from, NULL, 1, false);
}
END_TEST

START_TEST(updates_of_one_step_share_a_pool)
{
    kvk_range all = {0, 30};
    pool *from = filled(pool_new((pool_plan){&plain_layout, all, .page_tokens = 4}), all);
    kvk_update updates[] = {update_from(from, 13), update_from(from, 7)};
    apply(&updates[0]);
    updates[1].session = "other";
    assert_ok(kvk_append_many(store, updates, 2, NULL));
    assert_holds(store, "chat", 0, "0-25");
    assert_intact("chat");
    assert_intact("other");
    pool_free(from);
}
END_TEST

START_TEST(save_finds_its_rows_after_a_prefix_that_the_store_has_gained)
{
    int32_t ids[90];
    for (int64_t i = 0; i < 90; i++)
        ids[i] = pattern_id(0, i);
    kvk_range all = {0, 90};
    pool *from = filled(pool_new((pool_plan){&plain_layout, all, 16, TRANSPOSED, 0}), all);
    const kvk_model model = {.name = "model"};
    kvk_base bases[2] = {{0}};
    /* The first base is behind the store when it saves again. */
    static const int64_t ends[] = {21, 50, 90};
    for (size_t i = 0; i < COUNT(ends); i++) {
        kvk_prompt prompt = kvk_prompt_init(&model, ids, ends[i]);
        prompt.layout = &plain_layout;
        kvk_update update = update_from(from, ends[i] - bases[i % 2].position);
        update.session = NULL;
        update.layout = NULL;
        assert_ok(kvk_save(store, &prompt, &bases[i % 2], &update, NULL));
    }
    assert_holds(store, bases[0].session, 1, "0-89");
    assert_intact(bases[0].session);
    pool_free(from);
}
END_TEST

static bool grow_once(void *grown, uint64_t done, uint64_t total)
{
    (void)total;
    const kvk_layout **layout = grown;
    if (*layout && done > 0)
        apply(&planned((batch_plan){"chat", *layout, 0, 3, .no_ids = true})->update);
    *layout = done > 0 ? NULL : *layout;
    return true;
}

START_TEST(staged_rows_are_taken_again_if_the_session_has_moved)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 64 * KIB);
    kvk_range all = {0, 153};
    pool *from = filled(pool_new((pool_plan){layout, all, .page_tokens = 16}), all);
    kvk_update update = update_from(from, 150);
    update.progress = (kvk_progress){grow_once, &layout};
    assert_equal(apply(&update).position, 153);
    assert_intact("chat");
    pool_free(from);
}
END_TEST

static const char *spoil(pool *in, int how)
{
    static const char *const messages[] = {
        "entry 4",   "entry 2", "must cover",  "must cover",   "above 0", "above 0",
        "0 or more", "table",   "page stride", "page_strides", "size"};
    kvk_pages *pages = &in->pages;
    in->table[4] = how == 0 ? (int32_t)pages->pool_pages : in->table[4];
    in->table[2] = how == 1 ? -1 : in->table[2];
    pages->table_count -= how == 2;
    pages->first += (how == 3) - (how == 6);
    pages->page_tokens *= how != 4;
    pages->pool_pages *= how != 5;
    pages->table = how == 7 ? NULL : pages->table;
    in->strides[3] *= how != 8;
    pages->page_strides = how == 9 ? NULL : pages->page_strides;
    pages->size -= how == 10 ? sizeof(size_t) : 0;
    return messages[how];
}

START_TEST(bad_table_is_refused_before_anything_is_written)
{
    kvk_range all = {0, 18};
    pool_plan plan = {&plain_layout, all, .page_tokens = 4};
    pool *bad = filled(pool_new(plan), all), *read = pool_new(plan), *empty = pool_new(plan);
    const char *message = spoil(bad, _i);
    kvk_update update = update_from(bad, all.end);
    update.expect_position = 0;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, message);
    kvk_writer *writer = NULL;
    assert_ok(kvk_writer_open(store, NULL, &writer));
    assert_fails(kvk_writer_append(writer, &update), KVK_INVALID, message);
    assert_ok(kvk_writer_close(writer));

    grow("chat", &plain_layout, all.end);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(kvk_read_pages(find_session(snapshot, "chat"), NULL, read->outputs, read->count,
                                &bad->pages, NULL),
                 KVK_INVALID, message);
    kvk_snapshot_end(snapshot);
    assert_same_pools(read, empty);
    pool_free(bad);
    pool_free(read);
    pool_free(empty);
}
END_TEST

START_TEST(paged_read_can_refuse_what_is_not_finite)
{
    assert_ok(kvk_append_vector(store, "chat", &(double){1}, 1, &(double){__builtin_nan("")}, 1,
                                KVK_NO_WINDOW, NULL));
    double read[2];
    kvk_pages pages = kvk_pages_init(&(int32_t){0}, 1);
    pages.page_tokens = pages.pool_pages = 1;
    pages.page_strides = (const ptrdiff_t[]){8, 8};
    kvk_read_options options = kvk_read_options_init();
    options.finite_only = true;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    const kvk_output outputs[] = {{.data = &read[0]}, {.data = &read[1]}};
    assert_fails(kvk_read_pages(find_session(snapshot, "chat"), NULL, outputs, 2, &pages, NULL),
                 KVK_DAMAGED, "NaN");
    kvk_snapshot_end(snapshot);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pages");
    TCase *tests = add_store_case(suite, "pages");
    tcase_add_loop_test(tests, paged_calls_agree_with_flat_ones, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 16));
    tcase_add_loop_test(tests, large_calls_are_exact, 0, 7);
    tcase_add_test(tests, table_means_what_the_header_says);
    tcase_add_loop_test(tests, sliding_layer_needs_no_pages_before_its_window, 0, 2);
    tcase_add_test(tests, updates_of_one_step_share_a_pool);
    tcase_add_test(tests, save_finds_its_rows_after_a_prefix_that_the_store_has_gained);
    tcase_add_test(tests, staged_rows_are_taken_again_if_the_session_has_moved);
    tcase_add_loop_test(tests, bad_table_is_refused_before_anything_is_written, 0, 11);
    tcase_add_test(tests, paged_read_can_refuse_what_is_not_finite);
    return suite;
}
