/* What a caller sees of a read's threads: arrivals, progress, cancelling and reading ahead. */
#include "support/restoring.h"
#include "system/confine.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static int threads_allowed = KVK_MAX_THREADS;
static atomic_int threads_started, threads_ended, pages_asked_about;

/* A missing page starts a further thread, so only the test of cold reads gets the truth. */
static enum {
    ALL_PRESENT,
    AS_THEY_ARE,
    ALL_MISSING
} pages;

typedef struct start {
    void *(*run)(void *);
    void *context;
} start;

static void *run_counted(void *context)
{
    const start *own = context;
    void *result = own->run(own->context);
    threads_ended++;
    return result;
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *context);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *context)
{
    if (threads_started == threads_allowed)
        return EAGAIN;
    static start starts[KVK_MAX_THREADS];
    start *own = &starts[threads_started++];
    *own = (start){run, context};
    return __real_pthread_create(thread, attributes, run_counted, own);
}

int __real_mincore(void *, size_t, unsigned char *);
int __wrap_mincore(void *page, size_t size, unsigned char *present);

int __wrap_mincore(void *page, size_t size, unsigned char *present)
{
    int result = __real_mincore(page, size, present);
    pages_asked_about++;
    *present = pages == AS_THEY_ARE ? *present : pages == ALL_PRESENT;
    return result;
}

static struct {
    restore *actual, *expected;
    pthread_t caller;
    char layers[LARGE_LAYERS + 1]; /* that have arrived, as digits */
    uint32_t cancel_at;
    bool awaits_threads, cancels_progress;
    uint64_t done, total;
} seen;

static bool note_arrival(void *context, uint32_t layer)
{
    (void)context;
    assert_that(pthread_equal(pthread_self(), seen.caller), "an arrival on another thread");
    assert_that(strlen(seen.layers) < LARGE_LAYERS, "too many arrivals");
    seen.layers[strlen(seen.layers)] = (char)('0' + layer);
    assert_same_layer(seen.actual, seen.expected, layer);
    while (seen.awaits_threads && threads_ended < threads_started)
        usleep(1000);
    if (seen.awaits_threads)
        assert_same_layer(seen.actual, seen.expected, LARGE_LAYERS - 1);
    return layer != seen.cancel_at;
}

static bool note_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    assert_that(pthread_equal(pthread_self(), seen.caller), "progress on another thread");
    assert_that(seen.done <= done && done <= total, "progress went back, or too far");
    seen.done = done;
    seen.total = total;
    return !seen.cancels_progress;
}

static void prepare(past how, uint32_t omitted)
{
    restore_plan plan = {.form = HEAD_MAJOR, .omitted = omitted};
    write_large(how);
    kvk_snapshot *snapshot = begin_snapshot(store);
    seen.actual = restore_new(find_session(snapshot, "chat"), plan);
    kvk_snapshot_end(snapshot);
    seen.expected = restore_expected(plan);
    seen.caller = pthread_self();
    seen.cancel_at = LARGE_LAYERS;
}

static void release(void)
{
    restore_free(seen.actual);
    restore_free(seen.expected);
}

static kvk_status read_watched(uint32_t threads, bool in_order)
{
    kvk_read_options options = kvk_read_options_init();
    options.threads = threads;
    options.progress.report = note_progress;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    restore_clear(seen.actual);
    memset(seen.layers, 0, sizeof seen.layers);
    seen.done = 0;
    threads_ended = threads_started = 0;
    kvk_arrivals arrivals = {note_arrival, NULL};
    kvk_status status = restore_run(seen.actual, snapshot, in_order ? &arrivals : NULL);
    assert_equal(threads_ended, threads_started);
    kvk_snapshot_end(snapshot);
    return status;
}

static void assert_reads_all(uint32_t threads, bool in_order)
{
    assert_ok(read_watched(threads, in_order));
    assert_same_layers(seen.actual, seen.expected);
    assert_equal(seen.done, seen.total);
}

START_TEST(layers_with_an_output_arrive_complete_and_in_order)
{
    prepare(SLIDING, 0x034);
    for (uint32_t threads = 1; threads <= 3; threads++) {
        assert_reads_all(threads, true);
        ck_assert_str_eq(seen.layers, "01345");
        assert_equal(threads_started, threads);
    }
    assert_reads_all(1, false);
    assert_equal(threads_started, 0);
    assert_reads_all(3, false);
    assert_equal(threads_started, 2);
}
END_TEST

START_TEST(later_layers_load_while_the_first_arrival_waits)
{
    prepare(IN_BULK, 0);
    seen.awaits_threads = true;
    assert_reads_all(1, true);
    ck_assert_str_eq(seen.layers, "012345");
}
END_TEST

START_TEST(either_callback_cancels)
{
    prepare(MIXED, 0);
    for (seen.cancel_at = 0; seen.cancel_at < LARGE_LAYERS; seen.cancel_at += 5) {
        assert_fails(read_watched(3, true), KVK_CANCELLED, "\"chat\"", "cancel");
        assert_equal(strlen(seen.layers), seen.cancel_at + 1);
    }
    seen.cancels_progress = true;
    assert_fails(read_watched(3, false), KVK_CANCELLED, "cancel");
    assert_fails(read_watched(3, true), KVK_CANCELLED, "cancel");
}
END_TEST

START_TEST(damaged_layer_never_arrives)
{
    prepare(IN_BULK, 0);
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_view view;
    assert_ok(kvk_view_rows(find_session(snapshot, "chat"), 3, 1, 1500, &view));
    flip_in_view(view.data);
    assert_fails(read_watched(4, true), KVK_DAMAGED, "\"chat\"", "layer 3");
    assert_that(strncmp(seen.layers, "012", strlen(seen.layers)) == 0, "%s arrived", seen.layers);
    assert_fails(read_watched(4, false), KVK_DAMAGED, "\"chat\"", "layer 3");
    flip_in_view(view.data);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(read_makes_do_with_the_threads_that_start)
{
    prepare(MIXED, 0);
    for (threads_allowed = 0; threads_allowed < 2; threads_allowed++) {
        assert_reads_all(4, false);
        assert_reads_all(4, true);
        ck_assert_str_eq(seen.layers, "012345");
    }
    kvk_writer *writer = NULL;
    threads_allowed = threads_started;
    assert_fails(kvk_writer_open(store, NULL, &writer), KVK_NO_MEMORY, "thread");
    ck_assert_ptr_null(writer);
}
END_TEST

static void drop_page_cache(void)
{
    close_store();
    int file = open(DATA_PATH, O_RDONLY | O_CLOEXEC);
    assert_call(fsync(file) == 0);
    assert_equal(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);
    close(file);
    reopen_store();
}

/* A file system in memory drops nothing, so the pages are also said to be missing. */
START_TEST(cold_read_gives_the_same_bytes)
{
    prepare((past)_i, 0);
    drop_page_cache();
    pages = AS_THEY_ARE;
    assert_reads_all(2, _i == IN_BULK);
    pages = ALL_MISSING;
    assert_reads_all(1, false);
    assert_equal(threads_started, 2);
    assert_reads_all(3, true);
    threads_allowed = 0;
    assert_reads_all(1, false);
    ck_assert_int_gt(pages_asked_about, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("read_pool");
    TCase *tests = add_store_case(suite, "read_pool");
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, layers_with_an_output_arrive_complete_and_in_order);
    tcase_add_test(tests, later_layers_load_while_the_first_arrival_waits);
    tcase_add_test(tests, either_callback_cancels);
    tcase_add_test(tests, damaged_layer_never_arrives);
    tcase_add_test(tests, read_makes_do_with_the_threads_that_start);
    tcase_add_loop_test(tests, cold_read_gives_the_same_bytes, IN_BULK, BY_TOKEN + 1);
    return suite;
}
