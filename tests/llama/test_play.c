/* Seeded random conversations, against a context that never restores. */
#include "llama/chat.h"
#include "support/random.h"

#include <inttypes.h>

typedef struct play {
    int64_t seed;
    rng random;
    engine *engines[2]; /* that take turns */
    engine *running;
    engine *reference;
    chat talk;
    int64_t sinks;
} play;

static play play_start(int index)
{
    play game = {.seed = setting("KVKEEP_TEST_SEED", 1) + index, .talk = {.session = "chat"}};
    game.sinks = 4;
    game.random.state = (uint64_t)game.seed;
    setup wanted = {(architecture)(game.seed % ARCHITECTURES), .cells = 1024};
    for (int i = 0; i < 2; i++) {
        wanted.sequences = (sequences)rng_between(&game.random, 0, SEQUENCE_KINDS - 1);
        wanted.no_flash = rng_percent(&game.random, 50);
        wanted.full_window = rng_percent(&game.random, 50);
        game.engines[i] = engine_plan(wanted);
        game.engines[i]->options.state_interval = rng_between(&game.random, 1, 40);
        game.running = engine_join(engine_load(game.engines[i]));
    }
    game.reference = engine_start(wanted);
    return game;
}

static void change_engine(play *game)
{
    game->running = game->engines[game->running == game->engines[0]];
}

static void say_something(play *game)
{
    chat_say(&game->talk, rng_between(&game->random, 1, rng_percent(&game->random, 30) ? 40 : 3));
    if (rng_percent(&game->random, 25) &&
        game->talk.checkpoint_count < COUNT(game->talk.checkpoints)) {
        chat_mark(&game->talk);
        chat_say(&game->talk, 2);
    }
}

static void edit_somewhere(play *game)
{
    static const char *const names[] = {"chat", "chat", "second", "third"};
    chat *talk = &game->talk;
    chat_part(talk, rng_between(&game->random, talk->count / 3, talk->count));
    talk->session = names[rng_between(&game->random, 0, 3)];
}

static void maybe_save(play *game)
{
    kvk_gc_options everything = kvk_gc_options_init();
    everything.max_bytes = 0;
    if (rng_percent(&game->random, 4))
        assert_ok(kvk_gc(store, &everything, NULL));
    if (rng_percent(&game->random, 4) && has_session(store, game->talk.session))
        assert_ok(kvk_delete(store, &game->talk.session, 1));
    if (rng_percent(&game->random, 70))
        save_as(game->running, &game->talk, (kvk_llama_moment)rng_between(&game->random, 0, 2));
}

START_TEST(crashes_and_edits_never_change_the_logits)
{
    play game = play_start(_i);
    chat *talk = &game.talk;
    for (int64_t round = 0; round < setting("KVKEEP_TEST_ROUNDS", 40); round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, game.seed, round);
        bool edit = talk->count > 120 || rng_percent(&game.random, 15);
        if (edit) {
            edit_somewhere(&game);
            llama_memory_clear(game.reference->memory, true);
        }
        say_something(&game);
        if (edit || rng_percent(&game.random, 25)) {
            change_engine(&game);
            resume(game.running, talk);
        }
        kvk_range missing = {engine_position(game.reference, 0), talk->count};
        engine_decode(game.reference, 0, talk->ids, missing);
        assert_close_logits(decode(game.running, talk, 0), engine_logits(game.reference));
        maybe_save(&game);
    }
}
END_TEST

/* `twin` may be NULL. */
static void evict_some(play *game, const engine *twin)
{
    int64_t window = rng_between(&game->random, 1, 60);
    bool shift =
        rng_percent(&game->random, 50) && window >= WINDOW && game->running->architecture != LFM2;
    for (int i = 0; i < 2; i++)
        shift = shift && llama_memory_can_shift(game->engines[i]->memory);
    kvk_llama_room how = shift ? KVK_LLAMA_SHIFT : KVK_LLAMA_EVICT;
    if (game->sinks && rng_percent(&game->random, 20))
        game->sinks -= 2;
    assert_ok(kvk_llama_evict(game->running->adapter, 0, game->sinks, window, how));
    if (twin)
        assert_ok(kvk_llama_evict(twin->adapter, 0, game->sinks, window, how));
}

START_TEST(restarts_between_evictions_never_change_the_logits)
{
    play game = play_start(_i);
    chat *talk = &game.talk;
    for (int64_t round = 0; round < setting("KVKEEP_TEST_ROUNDS", 40) && talk->count < 950;
         round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, game.seed, round);
        if (rng_percent(&game.random, 25))
            evict_some(&game, game.reference);
        say_something(&game);
        chat twin = *talk;
        twin.checkpoint_count = 0;
        logits expected = decode(game.reference, &twin, 0);
        assert_close_logits(decode(game.running, talk, 0), expected);
        maybe_save(&game);
        if (rng_percent(&game.random, 30)) {
            save(game.running, talk);
            uint64_t cells = cells_digest(game.running, 0);
            change_engine(&game);
            assert_equal(resume_all(game.running, talk).tokens, talk->count);
            assert_equal(cells_digest(game.running, 0), cells);
        }
    }
}
END_TEST

START_TEST(session_that_claims_to_be_exact_is)
{
    play game = play_start(_i);
    chat *talk = &game.talk;
    for (int64_t round = 0; round < setting("KVKEEP_TEST_ROUNDS", 40) / 2; round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, game.seed, round);
        if (talk->count > 100 || rng_percent(&game.random, 30))
            edit_somewhere(&game);
        say_something(&game);
        change_engine(&game);
        resume(game.running, talk);
        if (rng_percent(&game.random, 25))
            evict_some(&game, NULL);
        logits actual = decode(game.running, talk, 0);
        save(game.running, talk);
        if (describe(store, talk->session).inexact_from == KVK_UNSET)
            assert_close_logits(actual, recompute(game.reference, talk));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("play");
    TCase *tests = add_engine_case(suite, "play");
    int seeds = (int)setting("KVKEEP_TEST_SEEDS", ARCHITECTURES);
    tcase_add_loop_test(tests, crashes_and_edits_never_change_the_logits, 0, seeds);
    tcase_add_loop_test(tests, restarts_between_evictions_never_change_the_logits, 0, seeds);
    tcase_add_loop_test(tests, session_that_claims_to_be_exact_is, 0, seeds);
    return suite;
}
