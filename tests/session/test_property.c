/* Random steps against the in-memory model. KVKEEP_TEST_SEED is the first seed,
 * KVKEEP_TEST_SEEDS their number, and KVKEEP_TEST_ROUNDS the steps for each. */
#include "support/fixture.h"
#include "support/model_match.h"
#include "support/model_store.h"
#include "support/script.h"

#include <inttypes.h>
#include <stdlib.h>

#define BACKUP_PATH "backup"

typedef struct game {
    model expected;
    rng random;
    int64_t revisions[MODEL_SESSIONS];
    int64_t newest_revision;
    /* What was seen at each position under each name since its epoch last changed. */
    int64_t epochs[MODEL_SESSIONS];
    uint32_t epoch_salts[MODEL_SESSIONS][MODEL_POSITIONS];
    /* An older state, whose snapshot stays open while the store moves on. */
    model earlier;
    kvk_snapshot *pinned;
    model_session words; /* of the latest prompt */
} game;

static void check_status(kvk_status status, const outcome *wanted)
{
    if (!wanted->refusals)
        assert_ok(status);
    else
        assert_that(wanted->refusals & UINT32_C(1) << status && *kvk_error(),
                    "%s is not among the statuses %#x: %s", kvk_status_name(status),
                    wanted->refusals, status ? kvk_error() : "");
}

static void check_changes(const game *state, const step *taken, const outcome *wanted,
                          const kvk_change *changes)
{
    if (wanted->refusals || taken->kind == STEP_RENAME || taken->kind == STEP_DELETE ||
        taken->kind == STEP_GC)
        return;
    assert_equal(changes[0].dropped_sessions, wanted->dropped.count);
    for (size_t i = 0; i < taken->count; i++) {
        const kvk_change *change = &wanted->changes[i];
        assert_change(changes[i], change->seq_len, change->evicted_count, change->position);
        assert_equal(changes[i].dropped_count, change->dropped_count);
        if (!(taken->edits[0].flags & KVK_DRY_RUN))
            assert_equal(changes[i].revision, state->revisions[taken->edits[i].session]);
    }
}

static void check_revisions(game *state, const outcome *wanted)
{
    int64_t newest_before = state->newest_revision;
    for (size_t i = 0; i < MODEL_SESSIONS; i++) {
        bool present = state->expected.sessions[i].layout;
        assert_equal(has_session(store, model_names[i]), present);
        int64_t revision = present ? describe(store, model_names[i]).revision : 0;
        if (present && wanted->changed[i])
            assert_that(revision > newest_before, "revision %" PRId64 " did not rise", revision);
        else if (present)
            assert_equal(revision, state->revisions[i]);
        for (size_t other = 0; present && other < i; other++)
            assert_that(state->revisions[other] != revision, "two sessions share a revision");
        state->revisions[i] = revision;
        if (revision > state->newest_revision)
            state->newest_revision = revision;
    }
}

/* Reads a few positions, as likely at the newest end as anywhere, held or not. */
static void check_some_rows(rng *random, const model_session *expected, const kvk_session *actual)
{
    int64_t index = rng_between(random, 0, (int64_t)actual->layout.layer_count - 1);
    const kvk_layer *layer = &actual->layout.layers[index];
    if (!layer->tensor_count || !expected->position)
        return;
    int64_t end =
        rng_percent(random, 50) ? expected->position : rng_between(random, 1, expected->position);
    int64_t length = rng_between(random, 1, end < 6 ? end : 6);
    kvk_range range = {end - length, end};
    arrangement form = (arrangement)rng_between(random, 0, ARRANGEMENTS - 1);
    kvk_status status = compare_read(actual, layer, &range, expected->salts, form);
    if (model_count(expected->held[index] + range.begin, length) == length)
        assert_ok(status);
    else
        assert_fails(status, KVK_NOT_HELD, actual->name);
}

static void check_epoch(game *state, int index, int64_t epoch)
{
    const model_session *expected = &state->expected.sessions[index];
    uint32_t *seen = state->epoch_salts[index];
    if (epoch != state->epochs[index])
        memset(seen, 0, sizeof state->epoch_salts[index]);
    state->epochs[index] = epoch;
    for (int64_t p = 0; p < expected->position; p++) {
        assert_that(!expected->kept[p] || !seen[p] || seen[p] == expected->salts[p],
                    "position %" PRId64 " changed within an epoch", p);
        seen[p] = expected->salts[p];
    }
}

static void check_going_back(rng *random, const model_session *expected, const kvk_session *actual)
{
    int64_t position = rng_between(random, 0, expected->position + 1);
    if (rng_percent(random, 60))
        position = model_resumable(expected, position);
    const kvk_session *earlier = NULL;
    kvk_status status = kvk_find_at(actual, position, &earlier);
    if (!model_can_rewind(expected, position)) {
        assert_fails(status, KVK_NOT_HELD, actual->name);
        return;
    }
    assert_ok(status);
    assert_equal(earlier->position, position);
    assert_ok(compare_earlier(expected, earlier));
}

static void check_session(game *state, int index)
{
    const model_session *expected = &state->expected.sessions[index];
    if (!expected->layout)
        return;
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *actual = find_session(snapshot, model_names[index]);
    assert_ok(compare_description(expected, actual));
    check_epoch(state, index, actual->epoch);
    check_some_rows(&state->random, expected, actual);
    if (rng_percent(&state->random, 5))
        check_going_back(&state->random, expected, actual);
    if (rng_percent(&state->random, 3))
        assert_ok(compare_read(actual, NULL, NULL, expected->salts, HEAD_MAJOR));
    if (rng_percent(&state->random, 3))
        for (size_t l = 0; l < actual->layout.layer_count; l++)
            assert_ok(compare_views(actual, &actual->layout.layers[l], expected->salts));
    kvk_snapshot_end(snapshot);
}

static void check_everything(const game *state)
{
    assert_sound(store);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(compare_store(&state->expected, snapshot));
    kvk_snapshot_end(snapshot);
}

static void unpin(game *state)
{
    if (state->pinned)
        assert_ok(compare_store(&state->earlier, state->pinned));
    kvk_snapshot_end(state->pinned);
    state->pinned = NULL;
}

/* Some of a session's history, evicted or not, and then perhaps tokens that nobody has seen. */
static void choose_words(game *state, const model_session *from)
{
    rng *random = &state->random;
    model_session *words = &state->words;
    *words = *from;
    if (rng_percent(random, 50))
        words->position = rng_between(random, 0, from->position);
    for (int64_t more = rng_between(random, 0, 2); more && words->position < MODEL_POSITIONS;
         more--) {
        words->salts[words->position] = 0;
        words->span_begin[words->position++] = -1;
    }
}

/* A prompt's own session may be inexact too. This tries those that it continues, without spans. */
static bool continues(const model_session *words, const model_session *session)
{
    bool plain = session->has_ids && words->position > session->position;
    for (int64_t p = 0; plain && p < session->position; p++)
        plain = words->salts[p] == session->salts[p] && session->span_begin[p] < 0;
    return plain;
}

static void check_match(game *state, int index)
{
    model *expected = &state->expected;
    const model_session *from = &expected->sessions[index];
    choose_words(state, from);
    spelled_prompt *spelled = prompt_spell(&state->words);
    bool resumes = spelled->prompt.count > 0 && rng_percent(&state->random, 40);
    int64_t wanted = model_match(expected, &state->words, spelled->prompt.count - resumes);
    if (continues(&state->words, from) && rng_percent(&state->random, 50)) {
        int64_t own = model_resumable(from, from->position);
        wanted = own > wanted ? own : wanted;
        spelled->prompt.session = model_names[index];
    } else if (rng_percent(&state->random, 30)) {
        spelled->prompt.layout = NULL;
    }
    kvk_snapshot *snapshot = resumes ? NULL : begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    assert_ok(resumes ? kvk_resume(store, &spelled->prompt, NULL, &snapshot, &reuse)
                      : kvk_match(snapshot, &spelled->prompt, &reuse));
    assert_equal(reuse->tokens, wanted);
    assert_equal(reuse->session ? reuse->session->position : 0, wanted);
    if (reuse->session) {
        model_session *offering = &expected->sessions[model_index(reuse->session->name)];
        assert_bytes(offering->salts, state->words.salts, (size_t)wanted * sizeof(uint32_t));
        if (rng_percent(&state->random, 15))
            assert_ok(compare_earlier(offering, reuse->session));
        bool own =
            spelled->prompt.session && !strcmp(spelled->prompt.session, reuse->session->name);
        if (resumes && (own || 2 * wanted > offering->position)) {
            offering->used_at = ++expected->clock;
            offering->prompted = true;
        }
    }
    kvk_snapshot_end(snapshot);
    free(spelled);
}

static void check_backup(const game *state)
{
    assert_ok(kvk_backup(store, BACKUP_PATH, NULL));
    kvk_store *copy = open_store(BACKUP_PATH);
    kvk_snapshot *snapshot = begin_snapshot(copy);
    assert_ok(compare_store(&state->expected, snapshot));
    kvk_snapshot_end(snapshot);
    assert_equal(fingerprint_sessions(copy), fingerprint_sessions(store));
    kvk_close(copy);
    assert_that(remove_tree(BACKUP_PATH), "cannot remove the backup");
}

static void check_compaction(game *state)
{
    uint64_t before = fingerprint_sessions(store);
    unpin(state);
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    store = open_store(STORE_PATH);
    assert_equal(fingerprint_sessions(store), before);
}

/* Takes the store's order where the model has none, but no session that it may not drop. */
static void follow_order(const drops_seen *seen, model_order *wanted)
{
    for (size_t i = 0; wanted->unsure && i < seen->order.count; i++)
        for (size_t later = i; later < wanted->count; later++)
            if (wanted->at[later] == seen->order.at[i]) {
                wanted->at[later] = wanted->at[i];
                wanted->at[i] = seen->order.at[i];
            }
}

static void check_drops(const drops_seen *seen, model_order *wanted)
{
    follow_order(seen, wanted);
    assert_equal(seen->order.count, wanted->count);
    for (size_t i = 0; i < wanted->count; i++)
        assert_equal(seen->order.at[i], wanted->at[i]);
}

/* The model does not count bytes, so it learns from the store how many sessions had to go. */
static outcome run_under_budget(game *state, const step *taken, kvk_change *changes)
{
    int64_t live = (int64_t)usage_of(store).live_bytes;
    uint64_t budget = (uint64_t)(live + rng_between(&state->random, 1, 2 * KIB));
    model_order droppable = model_droppable(&state->expected, taken);
    drops_seen seen;
    assert_ok(kvk_set_budget(store, budget));
    kvk_status status = step_run_reporting(store, taken, changes, &seen);
    outcome wanted = {.refusals = UINT32_C(1) << KVK_NO_SPACE};
    if (status != KVK_NO_SPACE)
        wanted = model_apply(&state->expected, taken);
    check_status(status, &wanted);
    uint64_t left = usage_of(store).live_bytes;
    assert_that(left <= budget, "%" PRIu64 " bytes are live, of %" PRIu64, left, budget);
    if (status != KVK_OK)
        assert_that(left == (uint64_t)live && !seen.order.count, "a refusal changed the store");
    if (seen.order.count)
        assert_that(left + seen.bytes[seen.order.count - 1] > budget, "too much was dropped");
    follow_order(&seen, &droppable);
    if (seen.order.count < droppable.count)
        droppable.count = seen.order.count;
    check_drops(&seen, &droppable);
    for (size_t i = 0; i < droppable.count; i++)
        state->expected.sessions[droppable.at[i]].layout = NULL;
    wanted.dropped = droppable;
    assert_ok(kvk_set_budget(store, 0));
    return wanted;
}

static outcome run(game *state, const step *taken, kvk_change *changes)
{
    bool grows = taken->kind == STEP_APPEND && !(taken->edits[0].flags & KVK_DRY_RUN);
    if (grows && rng_percent(&state->random, 5))
        return run_under_budget(state, taken, changes);
    drops_seen seen;
    outcome wanted = model_apply(&state->expected, taken);
    kvk_status status = step_run_reporting(store, taken, changes, &seen);
    /* It has then done all but erase what the snapshot holds. */
    bool held = taken->kind == STEP_GC && state->pinned && status == KVK_BUSY;
    check_status(held ? KVK_OK : status, &wanted);
    check_drops(&seen, &wanted.dropped);
    return wanted;
}

static void play(game *state, const step *taken)
{
    kvk_change changes[STEP_EDITS];
    outcome wanted = run(state, taken, changes);
    check_revisions(state, &wanted);
    check_changes(state, taken, &wanted, changes);
    for (size_t i = 0; i < taken->count; i++)
        check_session(state, taken->edits[i].session);
    int index = (int)rng_between(&state->random, 0, MODEL_SESSIONS - 1);
    if (state->expected.sessions[index].layout && rng_percent(&state->random, 60))
        check_match(state, index);

    if (rng_between(&state->random, 1, 200) == 1)
        check_backup(state);
    if (rng_between(&state->random, 1, 100) == 1)
        check_compaction(state);
    if (rng_percent(&state->random, 8))
        unpin(state);
    if (!state->pinned && rng_percent(&state->random, 1)) {
        state->earlier = state->expected;
        state->pinned = begin_snapshot(store);
    }
    if (rng_percent(&state->random, 5))
        reopen_store();
    if (rng_percent(&state->random, 4))
        check_everything(state);
}

static void delete_everything(const model *expected)
{
    for (size_t i = 0; i < MODEL_SESSIONS; i++)
        if (expected->sessions[i].layout)
            assert_ok(kvk_delete(store, &model_names[i], 1));
    assert_equal(usage_of(store).live_bytes, 0);
}

START_TEST(random_steps_agree_with_the_model)
{
    int64_t seed = setting("KVKEEP_TEST_SEED", 1) + _i;
    int64_t rounds = setting("KVKEEP_TEST_ROUNDS", 250);
    script *writer = script_new((uint64_t)seed, seed % 4 ? 3 * MIB : 24 * MIB);
    writer->makes_room = true;
    game *state = allocate(sizeof *state);
    state->random.state = mix((uint64_t)seed, 1);
    for (int64_t round = 0; round < rounds; round++) {
        step taken = script_next(writer, &state->expected);
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64 ", a step of kind %d on \"%s\"",
                    seed, round, (int)taken.kind, model_names[taken.edits[0].session]);
        play(state, &taken);
    }
    unpin(state);
    reopen_store();
    check_everything(state);
    delete_everything(&state->expected);
    free(state);
    free(writer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("property");
    tcase_add_loop_test(add_store_case(suite, "model"), random_steps_agree_with_the_model, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 8));
    return suite;
}
