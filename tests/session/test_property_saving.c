/* Engines that resume and save at random, named or not, several at a time and under a budget.
 * Which sessions that leaves is not predicted. But as in a real model, rows follow from the tokens,
 * so whatever is resumed has bytes that are known. The settings are as in test_property.c. */
#include "support/fixture.h"
#include "support/model_match.h"
#include "support/script.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ENGINES = 3,
    LONGEST = 1500
};

/* A salt is a hash of the one before it, so equal tokens have equal prefixes. */
typedef struct engine {
    model_session words;
    const char *name; /* or NULL */
    kvk_base base;
    bool computing; /* it has resumed, and not yet saved */
} engine;

typedef struct server {
    rng random;
    shape shape;
    engine engines[ENGINES];
    uint64_t budget;
    int64_t reused;
} server;

/* One of few continuations, so that engines often compute the same without knowing. */
static void add_turn(rng *random, model_session *words)
{
    int64_t first = words->position;
    uint32_t salt = (uint32_t)mix(first ? words->salts[first - 1] : 0,
                                  (uint64_t)(first * 3 + rng_between(random, 0, 2)));
    words->position += 1 + salt % (salt % 7 ? 12 : 200);
    for (int64_t p = first; p < words->position; p++) {
        words->salts[p] = salt;
        words->span_begin[p] = salt % 5 ? -1 : (int32_t)first;
    }
}

static void choose_words(server *run, model_session *words)
{
    rng *random = &run->random;
    const model_session *other = &run->engines[rng_between(random, 0, ENGINES - 1)].words;
    if (other != words && rng_percent(random, 30))
        *words = *other;
    if (words->position > LONGEST || rng_percent(random, 30))
        words->position = rng_between(random, 0, words->position);
    if (words->position > 0 && words->span_begin[words->position - 1] >= 0 &&
        words->span_begin[words->position] == words->span_begin[words->position - 1])
        words->position = words->span_begin[words->position];
    for (int64_t turns = rng_between(random, !words->position, 2); turns > 0; turns--)
        add_turn(random, words);
    words->span_begin[words->position] = -1;
    words->layout = &run->shape.layout;
}

static void assert_holds_words(const kvk_session *session, const model_session *words)
{
    assert_equal(session->resume_position, session->position);
    assert_equal(kvk_ranges_size(&session->history.kept), session->position);
    assert_ok(compare_content(session, words->salts, words->salts[session->position - 1]));
}

static void resume(server *run, engine *self)
{
    choose_words(run, &self->words);
    self->name = rng_percent(&run->random, 50)
                     ? model_names[rng_between(&run->random, 0, MODEL_SESSIONS - 1)]
                     : NULL;
    spelled_prompt *spelled = prompt_spell(&self->words);
    spelled->prompt.session = self->name;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_resume(store, &spelled->prompt, NULL, &snapshot, &reuse));
    assert_that(reuse->tokens < self->words.position, "no token was left to compute");
    assert_that(!model_inside_span(&self->words, reuse->tokens), "it resumed inside a span");
    assert_equal(reuse->base.position, reuse->tokens);
    if (reuse->tokens) {
        assert_equal(reuse->session->position, reuse->tokens);
        assert_holds_words(reuse->session, &self->words);
    }
    run->reused += reuse->tokens;
    self->base = reuse->base;
    kvk_snapshot_end(snapshot);
    free(spelled);
}

static kvk_status save_from_base(engine *self, const kvk_prompt *prompt, uint32_t flags)
{
    const model_session *words = &self->words;
    const kvk_layout *layout = words->layout;
    int64_t first = self->base.position;
    batch *data = planned((batch_plan){
        .layout = layout,
        .first = first,
        .tokens = words->position - first,
        .salt = words->salts[words->position - 1],
        .no_ids = true,
        .state_position = count_states(layout) ? words->position : 0,
    });
    buffer *next = data->buffers;
    for (size_t l = 0; l < layout->layer_count; l++)
        for (size_t t = 0; t < layout->layers[l].tensor_count; t++, next++)
            for (int64_t p = first; p < words->position; p++)
                buffer_fill(next, p - first, words->salts[p], &layout->layers[l], p);
    for (int64_t p = first; p < words->position; p++)
        for (uint32_t axis = 0; axis < layout->coords; axis++)
            data->coords[(p - first) * layout->coords + axis] =
                pattern_coord(words->salts[p], p, axis);
    data->update.layout = NULL;
    data->update.flags = flags;
    return kvk_save(store, prompt, &self->base, &data->update, NULL);
}

static void assert_saved(const engine *self, kvk_prompt *prompt)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    assert_equal(self->base.position, prompt->count);
    if (self->name) {
        const kvk_session *named = find_session(snapshot, self->name);
        assert_equal(named->position, prompt->count);
        assert_holds_words(named, &self->words);
    }
    prompt->session = NULL;
    assert_ok(kvk_match(snapshot, prompt, &reuse));
    assert_equal(reuse->tokens, prompt->count);
    assert_holds_words(reuse->session, &self->words);
    kvk_snapshot_end(snapshot);
}

static void save(server *run, engine *self)
{
    spelled_prompt *spelled = prompt_spell(&self->words);
    spelled->prompt.session = self->name;
    uint32_t flags = rng_percent(&run->random, 30) ? KVK_CHECKPOINT : 0;
    flags |= self->name && rng_percent(&run->random, 20) ? KVK_REPLACE : 0;
    uint64_t sessions = usage_of(store).sessions;
    kvk_status status = save_from_base(self, &spelled->prompt, flags);
    if (status == KVK_BASE_GONE && self->base.position > 0) {
        self->base = (kvk_base){0};
        status = save_from_base(self, &spelled->prompt, flags);
    }
    kvk_usage usage = usage_of(store);
    if (status == KVK_NO_SPACE && run->budget) {
        assert_equal(usage.sessions, sessions);
    } else {
        assert_ok(status);
        assert_saved(self, &spelled->prompt);
    }
    if (run->budget)
        assert_that(usage.live_bytes <= run->budget, "the store is over its budget");
    else
        assert_that(usage.sessions >= sessions, "a session went unasked");
    free(spelled);
}

START_TEST(what_is_resumed_is_what_was_saved)
{
    int64_t seed = setting("KVKEEP_TEST_SEED", 1) + _i;
    int64_t rounds = setting("KVKEEP_TEST_ROUNDS", 250);
    server *run = allocate(sizeof *run);
    run->random.state = mix((uint64_t)seed, 1);
    random_shape(&run->random, 0, rng_between(&run->random, 8, 2 * KIB), &run->shape);
    run->budget = seed % 2 ? 0 : (uint64_t)(600 * token_bytes(&run->shape.layout) + 200 * KIB);
    assert_ok(kvk_set_budget(store, run->budget));
    for (int64_t round = 0; round < rounds; round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, seed, round);
        engine *next = &run->engines[rng_between(&run->random, 0, ENGINES - 1)];
        (next->computing ? save : resume)(run, next);
        next->computing = !next->computing;
        if (rng_percent(&run->random, 2))
            assert_sound(store);
    }
    assert_that(run->reused > 0 || run->budget, "nothing was ever reused");
    assert_sound(store);

    kvk_gc_options everything = kvk_gc_options_init();
    everything.max_bytes = 0;
    assert_ok(kvk_gc(store, &everything, NULL));
    assert_equal(usage_of(store).sessions, 0);
    assert_equal(usage_of(store).live_bytes, 0);
    free(run);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("property_saving");
    tcase_add_loop_test(add_store_case(suite, "saving"), what_is_resumed_is_what_was_saved, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 8));
    return suite;
}
