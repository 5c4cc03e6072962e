#include "session/talk.h"

#include <inttypes.h>
#include <stdio.h>

const kvk_model talk_model = {"model", &(const kvk_field){"weights", "1234"}, 1, NULL, 0};

talk *talk_new(const char *name, const kvk_layout *layout, int64_t count)
{
    static talk talks[8];
    static size_t made;
    talk *fresh = &talks[made++ % COUNT(talks)];
    fresh->prompt = kvk_prompt_init(&talk_model, fresh->ids, count);
    fresh->prompt.session = name;
    fresh->prompt.layout = layout;
    fresh->base = (kvk_base){0};
    return talk_part(fresh, 0, 0);
}

talk *talk_part(talk *of, int64_t position, uint32_t salt)
{
    for (; position < TALK_TOKENS; position++) {
        of->salts[position] = salt;
        of->ids[position] = pattern_id(salt, position);
    }
    return of;
}

static kvk_status compare_talk(const kvk_session *session, const talk *of)
{
    int64_t taken = session->state_position;
    return compare_content(session, of->salts, taken > 0 ? of->salts[taken - 1] : 0);
}

static int64_t take_offer(talk *of, kvk_snapshot *snapshot, const kvk_reuse *reuse)
{
    int64_t tokens = reuse->tokens;
    of->reason = reuse->reason;
    (void)snprintf(of->why, sizeof of->why, "%s", reuse->why);
    assert_equal(reuse->base.position, tokens);
    assert_equal(reuse->session != NULL, tokens > 0);
    if (reuse->session) {
        assert_equal(reuse->session->position, tokens);
        assert_equal(reuse->session->resume_position, tokens);
        assert_ok(compare_talk(reuse->session, of));
    }
    kvk_snapshot_end(snapshot);
    return tokens;
}

int64_t talk_match(talk *of)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_match(snapshot, &of->prompt, &reuse));
    return take_offer(of, snapshot, reuse);
}

int64_t talk_resume(talk *of)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_resume(store, &of->prompt, NULL, &snapshot, &reuse));
    of->base = reuse->base;
    return take_offer(of, snapshot, reuse);
}

kvk_update talk_rest(const talk *of)
{
    const kvk_layout *layout = of->prompt.layout;
    int64_t first = of->base.position;
    int64_t end = of->prompt.count;
    batch *made =
        planned((batch_plan){NULL, layout, first, end - first, .salt = of->salts[end - 1],
                             .no_ids = true, .state_position = count_states(layout) ? end : 0});
    for (int64_t position = first; position < end; position++) {
        const buffer *rows = made->buffers;
        for (size_t l = 0; l < layout->layer_count; l++)
            for (size_t t = 0; t < layout->layers[l].tensor_count; t++)
                buffer_fill(rows++, position - first, of->salts[position], &layout->layers[l],
                            position);
        for (uint32_t axis = 0; axis < layout->coords; axis++)
            made->coords[(position - first) * layout->coords + axis] =
                pattern_coord(of->salts[position], position, axis);
    }
    made->update.layout = NULL;
    return made->update;
}

kvk_change talk_save_at(place at, talk *of, int64_t count, uint32_t flags)
{
    of->prompt.count = count;
    kvk_update update = talk_rest(of);
    update.flags = flags;
    kvk_change change;
    if (kvk_save(store, &of->prompt, &of->base, &update, &change) != KVK_OK)
        fail_at(at, "the save failed: %s", kvk_error());
    expect_equal(at, "the base", of->base.position, count);
    return change;
}

void expect_talk(place at, const char *name, const talk *of)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    if (compare_talk(find_session(snapshot, name), of) != KVK_OK)
        fail_at(at, "%s", kvk_error());
    kvk_snapshot_end(snapshot);
}

static void expect_words(place at, const char *spaced, const char *expected)
{
    const char *actual = spaced + (spaced[0] == ' ');
    if (strcmp(actual, expected) != 0)
        fail_at(at, "found \"%s\", not \"%s\"", actual, expected);
}

void expect_checkpoints(place at, const char *name, const char *text)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, name);
    const kvk_checkpoint *kept = NULL;
    size_t count = 0;
    char found[1024] = "";
    assert_ok(kvk_read_checkpoints(session, &kept, &count));
    expect_equal(at, "checkpoint_count", (int64_t)session->checkpoint_count, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), " %" PRId64 "%s%s",
                       kept[i].position, kept[i].label[0] ? ":" : "", kept[i].label);
    kvk_snapshot_end(snapshot);
    expect_words(at, found, text);
}

void expect_sessions(place at, const char *text)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    char found[1024] = "";
    assert_ok(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++)
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), " %s", names[i]);
    kvk_snapshot_end(snapshot);
    expect_words(at, found, text);
}

uint64_t shared_bytes_of(const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    uint64_t bytes = 0;
    assert_ok(kvk_shared_bytes(find_session(snapshot, name), &bytes));
    kvk_snapshot_end(snapshot);
    return bytes;
}

kvk_change set_flags(const char *name, uint32_t flags)
{
    kvk_update update = kvk_update_init(name);
    update.flags = flags;
    return apply(&update);
}

kvk_counters counters(void)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_usage *usage = NULL;
    assert_ok(kvk_store_usage(snapshot, &usage));
    kvk_counters counts = *usage->counters;
    kvk_snapshot_end(snapshot);
    return counts;
}
