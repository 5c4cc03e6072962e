/* The libraries are shared, so this program stands in for their allocator. */
#include "transfer.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define STAND_IN __attribute__((visibility("default"), no_sanitize("address", "thread")))
#define HELPER __attribute__((no_sanitize("address", "thread"))) static

/* A sanitizer's allocator if there is one, and glibc's otherwise. */
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
#define DECLARE_REAL(name)                                                                         \
    extern __typeof__(name) __libc_##name, __interceptor_##name __attribute__((weak))
DECLARE_REAL(malloc);
DECLARE_REAL(calloc);
DECLARE_REAL(realloc);
DECLARE_REAL(free);

static bool measuring;
static int64_t live, peak, until_failure;

HELPER void *counted(void *memory, int64_t sign)
{
    if (measuring && memory)
        live += sign * (int64_t)malloc_usable_size(memory);
    peak = live > peak ? live : peak;
    return memory;
}

HELPER bool must_fail(void)
{
    if (until_failure == 0 || --until_failure > 0)
        return false;
    errno = ENOMEM;
    return true;
}

STAND_IN void *malloc(size_t size)
{
    return must_fail() ? NULL : counted(REAL(malloc)(size), 1);
}

STAND_IN void *calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : counted(REAL(calloc)(count, size), 1);
}

STAND_IN void *realloc(void *memory, size_t size)
{
    return must_fail() ? NULL : counted(REAL(realloc)(counted(memory, -1), size), 1);
}

STAND_IN void free(void *memory)
{
    REAL(free)(counted(memory, -1));
}

static void start_measuring(void)
{
    live = peak = 0;
    measuring = true;
}

static void assert_bounded(const char *what)
{
    measuring = false;
    printf("%s: %.1f MiB of heap\n", what, (double)peak / MIB);
    fflush(stdout);
    assert_that(peak > 0 && peak < 64 * MIB, "%s took %lld bytes of heap", what, (long long)peak);
}

static void assert_bounded_round_trip(void)
{
    start_measuring();
    assert_ok(export_to("chat", "file"));
    assert_bounded("export");
    start_measuring();
    assert_ok(import_as("copy", "file"));
    assert_bounded("import");
    start_measuring();
    assert_ok(import_as("copy", "file"));
    assert_bounded("import again");
    assert_described_alike("copy", "chat");
    assert_intact("copy");
}

START_TEST(large_cache_takes_bounded_heap)
{
    static shape built;
    const kvk_layout *layout = shape_add_attention(&built, 32, KVK_F16, 8, 128);
    int64_t tokens = setting("KVKEEP_TEST_MIB", 256) * MIB / token_bytes(layout);
    apply(&planned((batch_plan){
                       .session = "chat", .layout = layout, .tokens = tokens, .from_source = true})
               ->update);
    assert_bounded_round_trip();
}
END_TEST

START_TEST(large_checkpoints_take_bounded_heap)
{
    static shape built;
    shape_add_attention(&built, 1, KVK_F16, 8, 128);
    shape_slide(&built, 2048, 4);
    shape_add_state(&built, KVK_U8, 3, MIB);
    for (int64_t first = 0; first < 20000; first += 2500) {
        kvk_update update =
            planned((batch_plan){"chat", &built.layout, first, 2500, .from_source = true,
                                 .state_position = first + 2500})
                ->update;
        update.flags = KVK_CHECKPOINT;
        apply(&update);
    }
    assert_bounded_round_trip();
    assert_that(file_size("file") > 96 * MIB, "the checkpoints are too small to show anything");
}
END_TEST

/* Control characters, which JSON writes in six bytes, after a number. */
static char *awkward_text(char *text, size_t length, size_t number)
{
    memset(text, 1, length);
    text[length] = '\0';
    text[0] = (char)(1 + number % 16);
    text[1] = (char)(1 + number / 16);
    return text;
}

static kvk_model largest_model(void)
{
    static char keys[KVK_MAX_MODEL_FIELDS][KVK_MAX_NAME + 1], value[KVK_MAX_MODEL_VALUE + 1];
    static kvk_field fields[KVK_MAX_MODEL_FIELDS];
    for (size_t i = 0; i < COUNT(fields); i++)
        fields[i] = (kvk_field){awkward_text(keys[i], KVK_MAX_NAME, i),
                                awkward_text(value, KVK_MAX_MODEL_VALUE, 0)};
    return (kvk_model){keys[0], fields, COUNT(fields), fields, COUNT(fields)};
}

/* No two neighbours are alike, so none can share its description. */
static kvk_layout largest_layout(void)
{
    enum {
        EACH = KVK_MAX_LAYOUT_TENSORS / KVK_MAX_LAYERS / 2
    };
    static char names[2][2 * EACH][KVK_MAX_TENSOR_NAME + 1];
    static kvk_tensor tensors[2 * EACH];
    static kvk_state_tensor states[2 * EACH];
    static kvk_layer layers[KVK_MAX_LAYERS];
    for (int i = 0; i < 2 * EACH; i++) {
        snprintf(names[0][i], sizeof names[0][i], "t%062d", i);
        snprintf(names[1][i], sizeof names[1][i], "s%062d", i);
        tensors[i] = (kvk_tensor){names[0][i], KVK_F8_E4M3, 1, 1};
        states[i] = (kvk_state_tensor){names[1][i], KVK_F8_E4M3, 6, {1, 1, 1, 1, 1, 1}};
    }
    for (uint32_t i = 0; i < KVK_MAX_LAYERS; i++) {
        size_t first = i % 2 == 0 ? 0 : EACH;
        layers[i] = (kvk_layer){
            4000000000U + i, tensors + first, EACH, states + first, EACH, true, 1000000, 1000};
    }
    return (kvk_layout){layers, COUNT(layers), KVK_MAX_COORDS};
}

START_TEST(largest_description_fits_the_header_and_the_heap)
{
    static char transcript[KVK_MAX_METADATA];
    kvk_field metadata = {"t", awkward_text(transcript, sizeof transcript - 1, 0)};
    kvk_model model = largest_model();
    kvk_layout layout = largest_layout();
    kvk_update update =
        planned(
            (batch_plan){.session = "chat", .layout = &layout, .tokens = 1, .state_position = 1})
            ->update;
    update.model = &model;
    update.metadata = &metadata;
    update.metadata_count = 1;
    apply(&update);
    assert_bounded_round_trip();
}
END_TEST

/* Headers of 60 MiB: `start`, then `item` over and over, each with its number. */
static const struct {
    const char *start, *item, *cause;
    int digits;
} floods[] = {
    {"{'a':[", "[%0*d],", "longer than 8192 bytes", -1},
    {"{'__metadata__':{", "'%0*d':'',", "more than 65536 keys", 1},
    {"{'__metadata__':{", "'a':'%0*d',", "28 MiB", 8000},
    {"{", "'%0*d':{'dtype':'U8','shape':[0],'data_offsets':[0,0]},", "tensors", 200},
};

START_TEST(flooded_header_is_refused_in_bounded_heap)
{
    char *header = allocate(62 * MIB);
    int used = sprintf(header, "%s", floods[_i].start);
    for (int i = 0; used < 60 * MIB; i++)
        used += sprintf(header + used, floods[_i].item, floods[_i].digits, i);
    write_safetensors("file", header, 0);
    free(header);
    start_measuring();
    assert_fails(import_as("chat", "file"), KVK_LIMIT, floods[_i].cause);
    assert_bounded("refusal");
}
END_TEST

START_TEST(long_foreign_value_is_skipped_in_bounded_heap)
{
    char *header = allocate(62 * MIB);
    sprintf(header,
            "{'__metadata__':{'prompt':'%0*d'},"
            "'layers.0.keys':{'dtype':'U8','shape':[1,3,1],'data_offsets':[0,3]}}",
            (int)(60 * MIB), 0);
    write_safetensors("file", header, 3);
    free(header);
    start_measuring();
    assert_ok(import_as("chat", "file"));
    assert_bounded("import");
    assert_equal(imported.position, 3);
}
END_TEST

/* Jansson's lexer ignores a failure to grow its buffer and then reads past the end. */
static void spare_jansson(void)
{
    void (*set_allocator)(void *(*)(size_t), void (*)(void *)) = NULL;
    *(void **)&set_allocator = dlsym(RTLD_DEFAULT, "json_set_alloc_funcs");
    ck_assert(set_allocator != NULL);
    set_allocator(REAL(malloc), REAL(free));
}

/* Fails each allocation in turn, until the call needs no more than it is given. */
static void sweep(kvk_status (*call)(const char *, const char *), const char *name)
{
    uint64_t before = fingerprint(store);
    size_t entries = entry_count(".");
    int descriptors = descriptor_count();
    int64_t nth = 1;
    for (;; nth++) {
        set_context("allocation %lld", (long long)nth);
        until_failure = nth;
        kvk_status status = call(name, "file");
        until_failure = 0;
        if (status == KVK_OK)
            break;
        assert_fails(status, KVK_NO_MEMORY, "memory");
        assert_equal(fingerprint(store), before);
        assert_equal(entry_count("."), entries);
        assert_equal(descriptor_count(), descriptors);
    }
    assert_that(nth > 5, "the sweep ended early");
}

START_TEST(failed_allocation_changes_nothing)
{
    grow_rich("chat", 60);
    grow_rich("extended", 40);
    sweep(export_to, "chat");
    spare_jansson();
    sweep(import_as, "extended");
    sweep(import_as, "new");
    assert_holds(store, "extended", 2, "0-2 15-59");
    assert_intact("extended");
    assert_described_alike("new", "chat");
    assert_intact("new");
}
END_TEST

START_TEST(failed_allocation_among_checkpoints_changes_nothing)
{
    for (int i = 0; i < 3; i++) {
        kvk_update update = next_tokens("chat", &sliding_layout, 10);
        update.flags = KVK_CHECKPOINT;
        apply(&update);
    }
    grow("extended", &sliding_layout, 20);
    sweep(export_to, "chat");
    spare_jansson();
    sweep(import_as, "extended");
    assert_described_alike("extended", "chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("heap");
    TCase *tests = add_store_case(suite, "large");
    tcase_add_test(tests, large_cache_takes_bounded_heap);
    tcase_add_test(tests, large_checkpoints_take_bounded_heap);
    tests = add_store_case(suite, "heap");
    tcase_set_timeout(tests, 600); /* the largest layout is slow under a sanitizer */
    tcase_add_test(tests, largest_description_fits_the_header_and_the_heap);
    tcase_add_loop_test(tests, flooded_header_is_refused_in_bounded_heap, 0, COUNT(floods));
    tcase_add_test(tests, long_foreign_value_is_skipped_in_bounded_heap);
    tests = add_store_case(suite, "allocation");
    tcase_add_test(tests, failed_allocation_changes_nothing);
    tcase_add_test(tests, failed_allocation_among_checkpoints_changes_nothing);
    return suite;
}
