/* Fails each allocation and each call into LMDB in turn, in every operation. */
#include "inject.h"
#include "support/fixture.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

static shape wide, rich, huge;
static const kvk_field fields[] = {{"user", "ann"}, {"weights", "1234"}};
static const kvk_model model = {"model", fields, 2, fields, 1};
static const kvk_span spans[] = {{{3, 9}, {1}}, {{4300, 4305}, {2}}};

/* Made before the fault is armed, so that only the library's calls are counted. */
static kvk_update updates[2];

static kvk_update rich_tokens(const char *name, int64_t first, int64_t tokens, bool from_source)
{
    kvk_update update =
        planned((batch_plan){name, &rich.layout, first, tokens, .from_source = from_source,
                             .state_position = first + tokens})
            ->update;
    update.model = &model;
    update.metadata = first ? &fields[1] : &fields[0];
    update.metadata_count = 1;
    update.spans = first ? &spans[1] : &spans[0];
    update.span_count = 1;
    return update;
}

/* "rich" has one of everything and several blocks; "wide" has tokens of several records. */
static void populate(void)
{
    wide = (shape){0};
    shape_add_bytes(&wide, 150 * KIB);
    shape_add_bytes(&wide, 150 * KIB);
    rich = (shape){.layout.coords = 2};
    shape_add_attention(&rich, 2, KVK_F16, 1, 3);
    shape_slide(&rich, 6, 2);
    shape_add_state(&rich, KVK_F32, 3, 5);
    kvk_update update = rich_tokens("rich", 0, 4300, false);
    apply(&update);
    grow("wide", &wide.layout, 3);
    grow_under("small", &plain_layout, 20, 8, 2);
}

static void create(void)
{
    updates[0] = rich_tokens("new", 0, 30, false);
}

static void decode_step(void)
{
    updates[0] = next_tokens("small", &plain_layout, 1);
    updates[0].window = 8;
}

static void change_everything(void)
{
    updates[0] = rich_tokens("rich", 4300, 10, false);
    updates[0].window = 50;
    updates[0].sinks = 4;
}

static void rewind_and_append(void)
{
    updates[0] = planned((batch_plan){"wide", &wide.layout, .first = 1, .tokens = 1})->update;
    updates[0].rewind_to = 1;
}

static void replace(void)
{
    updates[0] = planned((batch_plan){"rich", &plain_layout, .tokens = 3})->update;
    updates[0].flags = KVK_REPLACE;
}

static void own_block(void)
{
    updates[0] = next_tokens("wide", &wide.layout, 8);
}

static void staged(void)
{
    /* Few rows, so that there are few records to fail. */
    huge = (shape){0};
    updates[0] = next_tokens("new", shape_add_bytes(&huge, 1700 * KIB), 5);
}

static void from_source(void)
{
    updates[0] = rich_tokens("rich", 4300, 10, true);
}

static void two_sessions(void)
{
    decode_step();
    updates[1] = rich_tokens("new", 0, 30, false);
}

static void checkpoint(void)
{
    updates[0] = rich_tokens("rich", 4300, 10, false);
    updates[0].flags = KVK_CHECKPOINT | KVK_PIN;
}

/* The operations on prefixes run on a short session, since its index costs calls. */
static int32_t ids[70];
static kvk_prompt prompt;

static void short_chat(void)
{
    assert_ok(kvk_delete(store, (const char *[]){"wide", "rich", "small"}, 3));
    kvk_update update = rich_tokens("chat", 0, 50, false);
    update.flags = KVK_CHECKPOINT;
    apply(&update);
    apply(&planned((batch_plan){"chat", &rich.layout, 50, 30, .state_position = 80})->update);
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = pattern_id(0, (int64_t)i);
    prompt = kvk_prompt_init(&model, ids, COUNT(ids));
    prompt.layout = &rich.layout;
    prompt.spans = spans;
    prompt.span_count = 1;
    updates[0] = planned((batch_plan){NULL, &rich.layout, .tokens = COUNT(ids), .no_ids = true,
                                      .state_position = COUNT(ids)})
                     ->update;
    updates[0].layout = NULL;
}

static void over_budget(void)
{
    short_chat();
    assert_ok(kvk_set_budget(store, usage_of(store).live_bytes));
    updates[0] = next_tokens("small", &plain_layout, 30);
}

static void short_named_chat(void)
{
    short_chat();
    prompt.session = "chat";
}

static kvk_status run_save(void)
{
    return kvk_save(store, &prompt, &(kvk_base){0}, updates, NULL);
}

static kvk_status run_match(void)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    uint64_t shared = 0;
    CHECKED(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_match(snapshot, &prompt, &reuse);
    if (status == KVK_OK) {
        assert_equal(reuse->tokens, 50);
        status = kvk_shared_bytes(reuse->session, &shared);
    }
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status run_fork(void)
{
    return kvk_fork(store, "chat", "new", 50, NULL, NULL);
}

static kvk_status run_rewind_to_checkpoint(void)
{
    return kvk_rewind(store, "chat", 50, NULL);
}

static kvk_status run_set_budget(void)
{
    return kvk_set_budget(store, 100 * MIB);
}

static kvk_status run_gc(void)
{
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = 0;
    return kvk_gc(store, &options, NULL);
}

static kvk_status run_backup(void)
{
    kvk_status status = kvk_backup(store, "copy", NULL);
    assert_equal(exists("copy"), status == KVK_OK);
    assert_that(status != KVK_OK || remove_tree("copy"), "cannot remove the copy");
    return status;
}

static kvk_status run_append(void)
{
    return kvk_append(store, updates, NULL);
}

static kvk_status run_append_many(void)
{
    return kvk_append_many(store, updates, 2, NULL);
}

static kvk_status run_append_vector(void)
{
    double key = 0;
    double value = 0;
    const kvk_layer layer = {
        .tensors = (kvk_tensor[]){{"keys", KVK_F64, 1, 1}, {"values", KVK_F64, 1, 1}}};
    pattern_row(0, &layer, 0, 0, &key);
    pattern_row(0, &layer, 1, 0, &value);
    return kvk_append_vector(store, "new", &key, 1, &value, 1, 4, NULL);
}

static kvk_status run_trim(void)
{
    return kvk_trim(store, "rich", 10, 1, NULL);
}

static kvk_status run_rewind(void)
{
    return kvk_rewind(store, "rich", 0, NULL);
}

static kvk_status run_rename(void)
{
    return kvk_rename(store, "rich", "new");
}

static kvk_status run_delete(void)
{
    return kvk_delete(store, (const char *[]){"wide", "rich"}, 2);
}

static kvk_status run_sync(void)
{
    return kvk_sync(store);
}

static kvk_status run_verify(void)
{
    return kvk_verify(store, NULL);
}

static kvk_status read_everything(kvk_snapshot *snapshot)
{
    static int32_t room[4300 * 2];
    const kvk_output outputs[] = {{.data = room}, {.data = room}, {.data = room}, {.data = room}};
    const kvk_usage *usage = NULL;
    const char *const *names = NULL;
    const kvk_session *session = NULL;
    const kvk_span *held_spans = NULL;
    const kvk_field *metadata = NULL;
    size_t count = 0;
    kvk_view view;
    CHECKED(kvk_store_usage(snapshot, &usage));
    CHECKED(kvk_list(snapshot, &names, &count));
    assert_equal(count, 3);
    CHECKED(kvk_find(snapshot, "rich", &session));
    CHECKED(kvk_check(session, &model, &rich.layout));
    CHECKED(kvk_read(session, NULL, outputs, 4));
    CHECKED(kvk_read_layer(session, 1, &(kvk_range){4298, 4300}, outputs, 2));
    CHECKED(kvk_view_rows(session, 1, 1, 4299, &view));
    CHECKED(kvk_read_coords(session, NULL, room));
    CHECKED(kvk_read_state(session, 0, NULL, room));
    CHECKED(kvk_read_ids(session, NULL, room));
    assert_equal(room[4299], pattern_id(0, 4299));
    CHECKED(kvk_read_spans(session, &held_spans, &count));
    assert_equal(count, 1);
    CHECKED(kvk_read_metadata(session, &metadata, &count));
    assert_equal(count, 1);
    return KVK_OK;
}

static kvk_status run_reads(void)
{
    kvk_snapshot *snapshot = NULL;
    CHECKED(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = read_everything(snapshot);
    kvk_snapshot_end(snapshot);
    return status;
}

typedef struct operation {
    const char *name;
    void (*prepare)(void);
    kvk_status (*run)(void);
} operation;

static const operation operations[] = {
    {"a first append", create, run_append},
    {"a decode step", decode_step, run_append},
    {"an append that changes everything", change_everything, run_append},
    {"an append after a rewind", rewind_and_append, run_append},
    {"a replace", replace, run_append},
    {"an append with its own block", own_block, run_append},
    {"a staged append", staged, run_append},
    {"an append from a source", from_source, run_append},
    {"an append to two sessions", two_sessions, run_append_many},
    {"a vector", NULL, run_append_vector},
    {"a trim", NULL, run_trim},
    {"a rewind", NULL, run_rewind},
    {"a rename", NULL, run_rename},
    {"a delete", NULL, run_delete},
    {"a checkpoint", checkpoint, run_append},
    {"an append over the budget", over_budget, run_append},
    {"a save with no name", short_chat, run_save},
    {"a save that displaces tokens", short_named_chat, run_save},
    {"a match", short_named_chat, run_match},
    {"a fork", short_chat, run_fork},
    {"a rewind to a checkpoint", short_chat, run_rewind_to_checkpoint},
    {"setting the budget", NULL, run_set_budget},
    {"a collection", short_chat, run_gc},
    {"a sync", NULL, run_sync},
    {"a verify", NULL, run_verify},
    {"reading", NULL, run_reads},
    {"a backup", short_chat, run_backup},
};

/* What is the same each time that an operation succeeds, unlike times and revisions. */
static uint64_t summary(void)
{
    uint64_t hash = usage_of(store).live_bytes;
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = find_session(snapshot, names[i]);
        assert_ok(compare_content(session, NULL, 0));
        hash =
            mix(mix(mix(hash, (uint8_t)names[i][0]), session->bytes), (uint64_t)session->position);
    }
    kvk_snapshot_end(snapshot);
    return hash;
}

static void assert_reported(kvk_status status, fault kind)
{
    assert_that(*kvk_error(), "%s came without a message", kvk_status_name(status));
    bool fitting = kind == FAULT_ALLOCATION ? status == KVK_NO_MEMORY
                                            : status == KVK_IO || status == KVK_UNKNOWN_OUTCOME;
    assert_that(fitting, "%s: %s", kvk_status_name(status), kvk_error());
}

typedef struct sweep {
    const operation *swept;
    fault kind;
    void *image; /* of data.mdb before the operation */
    size_t image_size;
    uint64_t result;
    int64_t revision; /* the highest before the operation */
} sweep;

/* It also compares every session's bytes. */
static int64_t highest_revision(void)
{
    int64_t highest = 0;
    summary();
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++) {
        int64_t revision = find_session(snapshot, names[i])->revision;
        highest = revision > highest ? revision : highest;
    }
    kvk_snapshot_end(snapshot);
    return highest;
}

/* Evictions are changes of their own. They must be those of a clean run, which the result shows. */
static void assert_nothing_changed(const sweep *state)
{
    if (state->swept->run == run_gc || state->swept->prepare == over_budget)
        ck_assert_int_le(highest_revision(), state->revision);
    else
        assert_store_unchanged();
}

/* Each run starts from the same file and a new handle, so that nothing cached by
 * one run hides a call from the next. Returns how many calls there were. */
static int64_t run_with_fault(sweep *state, int64_t nth)
{
    ck_assert(remove_tree(STORE_PATH) && mkdir(STORE_PATH, 0700) == 0);
    write_file(DATA_PATH, state->image, state->image_size);
    int descriptors = descriptor_count();
    leaks_begin();
    reopen_store();
    fault_arm(state->kind, nth, false);
    kvk_status status = state->swept->run();
    int64_t calls = fault_disarm();
    set_context("%s, with call %" PRId64 " (%s) failing", state->swept->name, nth, fault_site());
    /* A full map is the one fault that the library gets past, by growing it. */
    if (!nth || state->kind == FAULT_MAP_FULL) {
        assert_ok(status);
    } else {
        assert_reported(status, state->kind);
        assert_nothing_changed(state);
        assert_sound(store);
        assert_ok(state->swept->run());
    }
    if (!nth)
        state->result = summary();
    assert_that(summary() == state->result, "the result differs from that of a clean run");
    assert_sound(store);
    close_store();
    assert_equal(leaks_end(), 0);
    assert_equal(descriptor_count(), descriptors);
    return calls;
}

START_TEST(fault_in_an_operation_changes_nothing_and_leaks_nothing)
{
    sweep state = {.swept = &operations[_i / FAULTS], .kind = (fault)(_i % FAULTS)};
    populate();
    if (state.swept->prepare)
        state.swept->prepare();
    remember_store();
    state.revision = highest_revision();
    close_store();
    state.image = read_file(DATA_PATH, &state.image_size);
    int64_t calls = run_with_fault(&state, 0);
    ck_assert(calls > 0 || state.kind != FAULT_LMDB);
    for (int64_t nth = 1; nth <= calls; nth++)
        ck_assert_int_ge(run_with_fault(&state, nth), nth);
    free(state.image);
}
END_TEST

/* Recording the use is only a hint, so a resume gets past a fault there. */
START_TEST(fault_in_a_resume_gives_an_error_or_the_whole_answer)
{
    populate();
    short_chat();
    remember_store();
    close_store();
    for (int64_t nth = 0, calls = 0; nth <= calls; nth++) {
        kvk_snapshot *snapshot = NULL;
        const kvk_reuse *reuse = NULL;
        leaks_begin();
        reopen_store();
        fault_arm((fault)_i, nth, false);
        kvk_status status = kvk_resume(store, &prompt, NULL, &snapshot, &reuse);
        int64_t made = fault_disarm();
        calls = nth == 0 ? made : calls;
        assert_that(nth > 0 || status == KVK_OK, "%s", kvk_error());
        set_context("call %" PRId64 " (%s) failing", nth, fault_site());
        if (status == KVK_OK)
            assert_equal(reuse->tokens, 50);
        else
            assert_reported(status, (fault)_i);
        assert_equal(snapshot != NULL, status == KVK_OK);
        kvk_snapshot_end(snapshot);
        assert_store_unchanged();
        close_store();
        assert_equal(leaks_end(), 0);
    }
}
END_TEST

typedef enum opening {
    CREATING,
    WRITING,
    INSPECTING,
    OPENING_TWICE,
    OPENINGS
} opening;

static int64_t open_with_fault(opening how, fault kind, int64_t nth)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = how == INSPECTING ? KVK_INSPECT : KVK_CREATE;
    options.durability = KVK_NO_SYNC;
    if (how == CREATING && exists(STORE_PATH))
        ck_assert(remove_tree(STORE_PATH));
    int descriptors = descriptor_count();
    leaks_begin();
    if (how == OPENING_TWICE)
        reopen_store();
    kvk_store *opened = NULL;
    fault_arm(kind, nth, false);
    kvk_status status = kvk_open(STORE_PATH, &options, &opened);
    int64_t calls = fault_disarm();
    set_context("opening %d, with call %" PRId64 " (%s) failing", (int)how, nth, fault_site());
    if (status != KVK_OK) {
        assert_reported(status, kind);
        ck_assert_ptr_null(opened);
        assert_ok(kvk_open(STORE_PATH, &options, &opened));
    }
    close_store();
    store = opened;
    assert_store_unchanged();
    assert_sound(store);
    close_store();
    assert_equal(leaks_end(), 0);
    assert_equal(descriptor_count(), descriptors);
    return calls;
}

START_TEST(fault_in_opening_leaves_a_store_that_opens)
{
    opening how = (opening)(_i / 2);
    fault kind = _i % 2 ? FAULT_LMDB : FAULT_ALLOCATION;
    if (how != CREATING)
        grow("small", &plain_layout, 3);
    remember_store();
    close_store();
    int64_t calls = open_with_fault(how, kind, 0);
    ck_assert(calls > 0 || how == OPENING_TWICE);
    for (int64_t nth = 1; nth <= calls; nth++)
        ck_assert_int_ge(open_with_fault(how, kind, nth), nth);
}
END_TEST

/* When the fault lasts, the clean-up after it fails too. */
START_TEST(staged_blocks_that_could_not_be_removed_are_reclaimed_later)
{
    fault kind = _i ? FAULT_LMDB : FAULT_ALLOCATION;
    populate();
    from_source();
    assert_ok(run_append());
    uint64_t result = summary();
    assert_ok(kvk_delete(store, (const char *[]){"rich", "small", "wide"}, 3));

    populate();
    from_source();
    kvk_status status = KVK_IO;
    for (int64_t nth = 1; status != KVK_OK; nth++) {
        fault_arm(kind, nth, true);
        status = run_append();
        fault_disarm();
        set_context("every call from %" PRId64 " (%s) on failing", nth, fault_site());
        assert_equal(describe(store, "rich").position, status == KVK_OK ? 4310 : 4300);
        assert_sound(store);
    }
    assert_that(summary() == result, "the result differs from that of a clean run");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sweep");
    TCase *tests = add_store_case(suite, "sweep");
    /* Not the last pair, a full map in a backup: a new store's first records always fit. */
    tcase_add_loop_test(tests, fault_in_an_operation_changes_nothing_and_leaks_nothing, 0,
                        COUNT(operations) * FAULTS - 1);
    tcase_add_loop_test(tests, fault_in_a_resume_gives_an_error_or_the_whole_answer, 0, FAULTS);
    tcase_add_loop_test(tests, fault_in_opening_leaves_a_store_that_opens, 0, OPENINGS * 2);
    tcase_add_loop_test(tests, staged_blocks_that_could_not_be_removed_are_reclaimed_later, 0, 2);
    return suite;
}
