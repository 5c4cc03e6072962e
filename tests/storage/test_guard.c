/* In a store too large to check when it is opened, damaged trees still never give old records. */
#include "image.h"
#include "support/fixture.h"
#include "support/random.h"

#include "storage/env/env.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SESSIONS = 600,
    NAME_BYTES = 200
};

static file_image before, after;

static const char *name_of(int session)
{
    static char name[NAME_BYTES + 1];
    snprintf(name, sizeof name, "%0*d", NAME_BYTES, session);
    return name;
}

static void set_note(int session, char letter)
{
    char note[3000] = {0};
    memset(note, letter, session % 10 == 0 ? sizeof note - 1 : 100);
    kvk_update update = next_tokens(name_of(session), &plain_layout, 1);
    update.metadata = &(kvk_field){"note", note};
    update.metadata_count = 1;
    apply(&update);
}

/* Every session is changed under a snapshot, so the old copies of all its pages are still there. */
static void make_old_copies(void)
{
    for (int i = 0; i < SESSIONS; i++)
        set_note(i, 'a');
    kvk_snapshot *snapshot = begin_snapshot(store);
    image_take(&before);
    for (int i = 0; i < SESSIONS; i += 10)
        set_note(i, 'b');
    kvk_snapshot_end(snapshot);
    image_take(&after);
}

static void free_images(void)
{
    image_free(&before);
    image_free(&after);
}

static kvk_status read_session(int session)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *found = NULL;
    const kvk_field *fields = NULL;
    size_t count = 0;
    kvk_status status = kvk_snapshot_begin(store, NULL, &snapshot);
    if (status == KVK_OK)
        status = kvk_find(snapshot, name_of(session), &found);
    if (status == KVK_OK) {
        assert_equal(found->position, session % 10 == 0 ? 2 : 1);
        status = kvk_read_metadata(found, &fields, &count);
    }
    if (status == KVK_OK)
        assert_equal(fields[0].value[0], session % 10 == 0 ? 'b' : 'a');
    kvk_snapshot_end(snapshot);
    return status;
}

/* Opens the image with some bytes replaced, and counts the sessions that the guard refuses. */
static int count_refused_with(void *spot, const void *bytes, size_t size)
{
    uint8_t kept[sizeof(size_t)];
    memcpy(kept, spot, size);
    memcpy(spot, bytes, size);
    kvk_status opened = image_open(&after);
    memcpy(spot, kept, size);
    if (opened != KVK_OK) {
        assert_fails(opened, KVK_DAMAGED, "own tree");
        return SESSIONS;
    }
    ck_assert_ptr_nonnull(store->env->guard);
    int refused = 0;
    for (int i = 0; i < SESSIONS; i += 10) {
        int session = i * 7 % SESSIONS;
        kvk_status status = read_session(session);
        if (status != KVK_OK)
            assert_fails(status, KVK_DAMAGED, "own tree");
        refused += status != KVK_OK;
    }
    close_store();
    return refused;
}

/* Where bytes of a descent's page are in the image. */
static uint8_t *place_of(const tree_level *page, const uint8_t *inside)
{
    return image_page(&after, page->number) + (inside - page->bytes);
}

START_TEST(branch_that_leads_to_an_old_page_is_refused)
{
    descent way, old;
    int tried = 0, refused = 0;
    image_descend(&before, (table)_i, &old);
    for (image_descend(&after, (table)_i, &way); !way.over; assert_ok(descent_next(&way))) {
        assert_ok(descent_seek(&old, descent_node(&way, descent_leaf(&way), 0).key));
        for (size_t depth = way.fresh > 0 ? way.fresh : 1; depth < way.depth; depth++) {
            const tree_level *branch = &way.levels[depth - 1];
            uint32_t page = (uint32_t)old.levels[depth].number;
            if (page == way.levels[depth].number || (depth + 1 == way.depth && tried++ % 4 != 0))
                continue;
            set_context("page %u for %zu", page, way.levels[depth].number);
            const uint8_t *link = descent_node(&way, branch, branch->index).key.data;
            refused += count_refused_with(place_of(branch, link) - sizeof(node_header), &page,
                                          sizeof page) > 0;
        }
    }
    ck_assert_int_gt(refused, 5);
}
END_TEST

START_TEST(old_main_tree_is_refused)
{
    uint8_t *meta = image_page(&after, after.file.meta.transaction % 2);
    assert_equal(count_refused_with(meta + offsetof(meta_page, main.root),
                                    &before.file.meta.main.root, sizeof(size_t)),
                 SESSIONS / 10);
}
END_TEST

static void find_note(file_image *taken, descent *way, page_node *found)
{
    for (image_descend(taken, TABLE_INDEX, way); !way->over; assert_ok(descent_next(way)))
        for (size_t i = 0; i < descent_leaf(way)->count; i++)
            if ((*found = descent_node(way, descent_leaf(way), i)).header.flags == NODE_LARGE)
                return;
    ck_abort_msg("there is no large value");
}

START_TEST(old_large_value_is_refused)
{
    descent way, old;
    page_node note, old_note;
    find_note(&after, &way, &note);
    find_note(&before, &old, &old_note);
    int refused = count_refused_with(place_of(descent_leaf(&way), note.value.data),
                                     old_note.value.data, sizeof(size_t));
    ck_assert(refused > 0 && refused < SESSIONS / 10);
}
END_TEST

/* The sessions behind it would seem not to exist, and an append would begin them anew. */
START_TEST(wrong_key_in_a_branch_is_refused)
{
    descent way;
    key name = key_name(name_of(SESSIONS / 2));
    image_descend(&after, TABLE_INDEX, &way);
    assert_ok(descent_seek(&way, (slice){name.bytes, name.size}));
    const tree_level *branch = &way.levels[way.depth - 2];
    slice separator = descent_node(&way, branch, branch->index > 0 ? branch->index : 1).key;
    int first = 0;
    for (size_t i = 1; i < separator.size; i++)
        first = first * 10 + separator.data[i] - '0';
    *place_of(branch, separator.data + separator.size - 1) += 1;
    assert_ok(image_open(&after));
    assert_fails(read_session(first), KVK_DAMAGED, "own tree");
    const double number = 1;
    assert_fails(kvk_append_vector(store, name_of(first), &number, 1, &number, 1, 1, NULL),
                 KVK_DAMAGED, "own tree");
    close_store();
}
END_TEST

/* Merging an old leaf with its neighbour would give its records a page that passes every check. */
START_TEST(deletions_never_merge_an_old_leaf_in)
{
    descent way, old;
    image_descend(&after, TABLE_HEADS, &way);
    image_descend(&before, TABLE_HEADS, &old);
    for (int i = 0; i < 10 || descent_leaf(&way)->number == descent_leaf(&old)->number; i++) {
        assert_ok(descent_next(&way));
        assert_ok(descent_seek(&old, descent_leaf(&way)->low));
    }
    const tree_level *branch = &way.levels[way.depth - 2];
    uint32_t page = (uint32_t)descent_leaf(&old)->number;
    ck_assert(!image_uses(&after, page));
    memcpy(place_of(branch, descent_node(&way, branch, branch->index).key.data) -
               sizeof(node_header),
           &page, sizeof page);
    assert_ok(image_open(&after));
    int session = 0;
    kvk_status status = KVK_OK;
    while (status == KVK_OK)
        status = kvk_delete(store, (const char *[]){name_of(session++)}, 1);
    assert_fails(status, KVK_DAMAGED, "own tree");
    /* An old page that was merged would be freed a second time. */
    file_image now;
    image_take(&now);
    image_free(&now);
    close_store();
}
END_TEST

/* Pages that were free when this process looked are in use by the time it needs them. */
START_TEST(pages_that_another_process_has_reused_are_not_refused)
{
    reopen_store();
    assert_ok(read_session(0));
    pid_t child = fork();
    if (child == 0) {
        kvk_store *own = open_store(STORE_PATH);
        for (int i = 0; i < SESSIONS; i += 2)
            assert_ok(kvk_delete(own, (const char *[]){name_of(i + 1)}, 1));
        _exit(0);
    }
    int status = -1;
    assert_equal(waitpid(child, &status, 0), child);
    assert_equal(status, 0);
    for (int i = 0; i < SESSIONS; i += 2)
        assert_ok(read_session(i * 7 % SESSIONS));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("guard");
    TCase *tests = add_store_case(suite, "guard");
    tcase_add_checked_fixture(tests, make_old_copies, free_images);
    tcase_add_loop_test(tests, branch_that_leads_to_an_old_page_is_refused, TABLE_HEADS,
                        TABLE_INDEX + 1);
    tcase_add_test(tests, old_main_tree_is_refused);
    tcase_add_test(tests, old_large_value_is_refused);
    tcase_add_test(tests, wrong_key_in_a_branch_is_refused);
    tcase_add_test(tests, deletions_never_merge_an_old_leaf_in);
    tcase_add_test(tests, pages_that_another_process_has_reused_are_not_refused);
    return suite;
}
