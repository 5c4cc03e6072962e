/* Deleting a large value, or from a leaf, whose header is damaged must not free the pages of other
 * records. */
#include "image.h"
#include "support/fixture.h"

#include "storage/env/datafile.h"
#include "storage/env/env.h"

#include <unistd.h>

enum {
    ROW_BYTES = 1000,
    TOKENS = 40
};

/* Gives the first page of a large value of the first session. */
static uint8_t *store_two_sessions(file_image *taken)
{
    static shape rows;
    rows = (shape){0};
    shape_add_bytes(&rows, ROW_BYTES);
    grow("damaged", &rows.layout, TOKENS);
    grow("sound", &rows.layout, TOKENS);
    image_take(taken);
    descent way;
    image_descend(taken, TABLE_DATA, &way);
    for (size_t i = 0, first = 0, count = 0; i < descent_leaf(&way)->count; i++) {
        page_node found = descent_node(&way, descent_leaf(&way), i);
        if (found.header.flags == NODE_LARGE &&
            node_find_pages(&taken->file, &found, &first, &count))
            return image_page(taken, first);
    }
    ck_abort_msg("there is no large value");
    return NULL;
}

START_TEST(flipped_bit_in_a_header_spreads_to_no_other_session)
{
    file_image taken;
    uint8_t *header = store_two_sessions(&taken);
    for (size_t bit = 0; bit < 8 * sizeof(page_header); bit++) {
        /* A wrong flag can fail one of LMDB's own assertions. */
        if (bit / 16 == offsetof(page_header, flags) / 2)
            continue;
        set_context("bit %zu", bit);
        header[bit / 8] ^= (uint8_t)(1U << bit % 8);
        assert_ok(image_open(&taken));
        header[bit / 8] ^= (uint8_t)(1U << bit % 8);
        assert_ok(kvk_delete(store, (const char *[]){"damaged"}, 1));
        assert_intact("sound");
        /* With that bit mended, the trees and the lists of free pages are sound. */
        int file = store->env->file;
        assert_equal(pwrite(file, header, sizeof(page_header), header - taken.bytes),
                     sizeof(page_header));
        assert_ok(datafile_check_pages(file, STORE_PATH));
    }
    close_store();
    image_free(&taken);
}
END_TEST

START_TEST(value_whose_first_page_is_zeroed_can_be_deleted)
{
    file_image taken;
    uint8_t *header = store_two_sessions(&taken);
    memset(header, 0, taken.file.page_size);
    assert_ok(image_open(&taken));
    assert_ok(kvk_delete(store, (const char *[]){"damaged"}, 1));
    assert_sound(store);
    assert_intact("sound");
    image_free(&taken);
}
END_TEST

/* Rewriting a leaf frees the page that its header names. */
START_TEST(gc_changes_nothing_in_a_damaged_tree)
{
    file_image taken, after;
    descent way;
    store_two_sessions(&taken);
    image_descend(&taken, TABLE_DATA, &way);
    *image_page(&taken, descent_leaf(&way)->number) ^= 1U;
    assert_ok(image_open(&taken));
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = (int64_t)usage_of(store).live_bytes - 1;
    assert_fails(kvk_gc(store, &options, NULL), KVK_DAMAGED, "own tree");
    image_take(&after);
    ck_assert_mem_eq(after.bytes, taken.bytes, taken.size);
    image_free(&taken);
    image_free(&after);
    close_store();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("large_values");
    TCase *tests = add_store_case(suite, "large_values");
    tcase_add_test(tests, flipped_bit_in_a_header_spreads_to_no_other_session);
    tcase_add_test(tests, value_whose_first_page_is_zeroed_can_be_deleted);
    tcase_add_test(tests, gc_changes_nothing_in_a_damaged_tree);
    return suite;
}
