#include "support/script.h"

#include "support/expect.h"
#include "support/model_checkpoints.h"
#include "support/suite.h"

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

script *script_new(uint64_t seed, int64_t largest_append)
{
    /* The bytes of a token: many to a page, many to a record, about one, and several records. */
    static const kvk_range sizes[SCRIPT_SHAPES] = {
        {1, 12}, {12, 4 * KIB}, {4 * KIB, 70 * KIB}, {50 * KIB, 500 * KIB}};
    script *writer = allocate(sizeof *writer);
    writer->random.state = seed;
    writer->largest_append = largest_append;
    for (uint32_t i = 0; i < SCRIPT_SHAPES; i++) {
        int64_t bytes = rng_between(&writer->random, sizes[i].begin, sizes[i].end);
        random_shape(&writer->random, i, bytes, &writer->shapes[i]);
    }
    return writer;
}

/* Few tokens most of the time, and now and then enough for each way of storing them. */
static int64_t choose_tokens(script *writer, const edit *change)
{
    rng *random = &writer->random;
    int64_t bytes = token_bytes(change->layout) + 1;
    int64_t dice = rng_between(random, 0, 99);
    int64_t tokens = 1;
    if (dice < 8)
        tokens = 0;
    else if (dice < 30)
        tokens = rng_between(random, 2, bytes < 16 * KIB ? 20 : 4);
    else if (dice < 45)
        tokens = rng_between(random, 1, 1 + smaller(400 * KIB / bytes, 600));
    else if (dice < 51)
        tokens = rng_between(random, 1, 1 + smaller(4 * MIB / bytes, 5000));
    else if (dice < 54)
        tokens = rng_between(random, 1, 1 + smaller(writer->largest_append / bytes, 10000));
    tokens = smaller(tokens, 1 + writer->largest_append / bytes);
    return smaller(tokens, MODEL_POSITIONS - change->first);
}

static int64_t choose_window(rng *random, int64_t kept)
{
    if (rng_percent(random, 60))
        return 1 + kept - rng_between(random, 0, smaller(kept, 4));
    return rng_between(random, 1, rng_percent(random, 30) ? 10 : kept + 1);
}

static int64_t choose_sinks(rng *random, const model_session *session)
{
    if (rng_percent(random, 85))
        return KVK_UNSET;
    return rng_between(random, 0, rng_percent(random, 80) ? 6 : session->position + 3);
}

static int64_t choose_checkpoint(rng *random, const model_session *session)
{
    int64_t index = rng_between(random, 0, (int64_t)session->checkpoint_count - 1);
    return session->checkpoints[index].position;
}

static int64_t choose_rewind(rng *random, const model_session *session)
{
    int64_t end = session->position;
    if (session->checkpoint_count && rng_percent(random, 45))
        return choose_checkpoint(random, session);
    switch (rng_between(random, 0, 9)) {
    case 0:
        return 0;
    case 1:
        return end + rng_between(random, 0, 1);
    case 2:
        return rng_between(random, 0, smaller(end, 7));
    case 3:
    case 4:
        return rng_between(random, 0, end);
    default:
        return session->state_position ? session->state_position
                                       : end - rng_between(random, 0, smaller(end, 5));
    }
}

static expectation choose_expectation(rng *random)
{
    if (rng_percent(random, 80))
        return EXPECT_NOTHING;
    return rng_percent(random, 92) ? EXPECT_RIGHTLY : EXPECT_WRONGLY;
}

static edit empty_edit(script *writer, const model *now, int session)
{
    return (edit){
        .session = session,
        .layout = now->sessions[session].layout,
        .omit_layout = true,
        .salt = ++writer->salt,
        .rewind_to = KVK_UNSET,
        .window = KVK_NO_WINDOW,
        .sinks = KVK_UNSET,
        .key = -1,
        .inexact_from = KVK_UNSET,
    };
}

/* Returns the session that the edit will find: an empty one if it creates it. */
static const model_session *choose_target(script *writer, const model_session *session,
                                          edit *change)
{
    static const model_session fresh;
    rng *random = &writer->random;
    change->flags |= rng_percent(random, 3) ? KVK_REPLACE : 0;

    bool creates = !session->layout || change->flags & KVK_REPLACE;
    if (!(change->flags & KVK_REPLACE) && rng_percent(random, creates ? 30 : 1))
        change->flags |= KVK_EXPECT_NEW;
    if (creates || rng_percent(random, 1))
        change->layout = &writer->shapes[rng_between(random, 0, SCRIPT_SHAPES - 1)].layout;
    change->omit_layout = creates ? !change->flags && rng_percent(random, 5)
                                  : change->layout == session->layout && rng_percent(random, 50);
    change->wrong_model = !creates && rng_percent(random, 1);
    change->position_expected = choose_expectation(random);
    change->revision_expected = choose_expectation(random);
    return creates ? &fresh : session;
}

static void choose_extras(rng *random, const model_session *session, edit *change)
{
    int64_t end = change->first + change->tokens;
    if (change->ids && change->tokens && rng_percent(random, 15)) {
        change->span.begin = rng_between(random, change->first, end - 1);
        change->span.end = rng_between(random, change->span.begin + 1, end);
    }
    if (count_states(change->layout) && end > 0 && rng_percent(random, 50)) {
        int64_t oldest = change->first ? change->first : 1;
        change->state_position = rng_percent(random, 70) ? end : rng_between(random, oldest, end);
    }
    if (rng_percent(random, 15)) {
        change->key = (int)rng_between(random, 0, MODEL_KEYS - 1);
        change->remove_key = rng_percent(random, 30);
    }
    if (end > 0 && rng_percent(random, 2))
        change->inexact_from = rng_between(random, 0, end - 1);
    int64_t sinks = change->sinks == KVK_UNSET ? session->sinks : change->sinks;
    if (change->first >= sinks && change->window < change->tokens && rng_percent(random, 50))
        change->rows = rng_between(random, change->window, change->tokens);
}

static void choose_keeping(rng *random, const model_session *session, edit *change)
{
    int64_t end = change->first + change->tokens;
    bool has_state = !count_states(change->layout) || change->state_position == end;
    if (rng_percent(random, has_state && end > 0 ? 30 : 3)) {
        change->flags |= KVK_CHECKPOINT;
        change->labelled = rng_percent(random, 35);
    }
    if (rng_percent(random, 5))
        change->max_checkpoints = rng_between(random, 2, rng_percent(random, 70) ? 5 : 12);
    if (session->checkpoint_count && rng_percent(random, 5))
        change->drop_checkpoint = choose_checkpoint(random, session) + rng_percent(random, 15);
    if (rng_percent(random, 8))
        change->flags |= rng_percent(random, 50) ? KVK_PIN : KVK_UNPIN;
}

static void choose_append(script *writer, const model_session *found, edit *change)
{
    rng *random = &writer->random;
    const model_session *session = choose_target(writer, found, change);
    if (session->layout && rng_percent(random, 8))
        change->rewind_to = choose_rewind(random, session);
    if (session->position > MODEL_POSITIONS - 100)
        change->rewind_to = 0;
    change->first = change->rewind_to == KVK_UNSET ? session->position : change->rewind_to;
    change->tokens = choose_tokens(writer, change);
    change->form = (arrangement)rng_between(random, 0, ARRANGEMENTS - 1);
    change->ids =
        change->first ? session->has_ids ^ rng_percent(random, 1) : rng_percent(random, 70);
    change->from_source = change->tokens && rng_percent(random, 10);
    change->sinks = choose_sinks(random, session);

    int64_t kept = model_count(session->kept, smaller(change->first, session->position));
    bool large = kept * token_bytes(change->layout) > writer->largest_append;
    if (!(change->from_source && change->ids) && rng_percent(random, large ? 70 : 20))
        change->window =
            choose_window(random, rng_percent(random, 50) ? kept : kept + change->tokens);
    choose_extras(random, session, change);
    choose_keeping(random, session, change);
}

/* The first session from `from` on that exists, or that does not; `from` if there is none. */
static int next_session(const model *now, int from, bool existing)
{
    for (int i = 0; i < MODEL_SESSIONS; i++)
        if ((now->sessions[(from + i) % MODEL_SESSIONS].layout != NULL) == existing)
            return (from + i) % MODEL_SESSIONS;
    return from;
}

static void choose_fork(rng *random, const model *now, step *next)
{
    edit *change = next->edits;
    next->source = (int)rng_between(random, 0, MODEL_SESSIONS - 1);
    if (rng_percent(random, 92)) {
        next->source = next_session(now, next->source, true);
        change->session = next_session(now, change->session, false);
    }
    if (rng_percent(random, 70))
        change->rewind_to = choose_rewind(random, &now->sessions[next->source]);
}

/* It resumes the session that was used last. A crash between the resume and the save then leaves
 * the order of use as it was, which matters because nothing shows that order. */
static bool choose_save(script *writer, const model *now, step *next)
{
    rng *random = &writer->random;
    edit *change = next->edits;
    next->source = next_session(now, 0, true);
    for (int i = 0; i < MODEL_SESSIONS; i++)
        if (now->sessions[i].layout &&
            now->sessions[i].used_at > now->sessions[next->source].used_at)
            next->source = i;
    const model_session *source = &now->sessions[next->source];
    if (!source->layout || !source->has_ids)
        return false;
    int64_t front = model_exact_front(source);
    int64_t first =
        model_resumable(source, rng_percent(random, 50) ? front : rng_between(random, 0, front));
    change->session = next_session(now, change->session, false);
    if (first == source->position &&
        (now->sessions[change->session].layout || rng_percent(random, 30)))
        change->session = next->source;
    else if (now->sessions[change->session].layout)
        return false;
    if (first == 0 || first > MODEL_POSITIONS - 100 || model_inside_span(source, first))
        return false;
    change->layout = source->layout;
    change->first = first;
    change->ids = true;
    change->form = (arrangement)rng_between(random, 0, ARRANGEMENTS - 1);
    while (change->tokens == 0)
        change->tokens = choose_tokens(writer, change);
    choose_extras(random, source, change);
    return true;
}

/* One more key takes fewer bytes than any session, so exactly one has to go. */
static bool choose_squeeze(const model *now, edit *change)
{
    change->session = next_session(now, change->session, true);
    const model_session *session = &now->sessions[change->session];
    change->layout = session->layout;
    for (int key = 0; session->layout && key < MODEL_KEYS; key++)
        if (!session->metadata[key])
            change->key = key;
    return change->key >= 0;
}

static step_kind choose_kind(rng *random)
{
    static const int percents[STEP_KINDS] = {
        [STEP_APPEND] = 63, [STEP_TRIM] = 4,   [STEP_REWIND] = 8,
        [STEP_RENAME] = 2,  [STEP_DELETE] = 4, [STEP_FORK] = 6,
        [STEP_SAVE] = 9,    [STEP_GC] = 2,     [STEP_SQUEEZE] = 2,
    };
    int64_t dice = rng_between(random, 0, 99);
    step_kind kind = STEP_APPEND;
    while ((dice -= percents[kind]) >= 0)
        kind++;
    return kind;
}

static step draw(script *writer, const model *now)
{
    rng *random = &writer->random;
    step next = {.kind = choose_kind(random), .count = 1};
    if (next.kind == STEP_RENAME)
        next.count = 2;
    else if ((next.kind == STEP_APPEND || next.kind == STEP_DELETE) && rng_percent(random, 15))
        next.count = (size_t)rng_between(random, 2, STEP_EDITS);

    int index = (int)rng_between(random, 0, MODEL_SESSIONS - 1);
    int stride = rng_percent(random, 50) ? 1 : MODEL_SESSIONS - 1;
    for (size_t i = 0; i < next.count; i++, index = (index + stride) % MODEL_SESSIONS) {
        const model_session *session = &now->sessions[index];
        edit *change = &next.edits[i];
        *change = empty_edit(writer, now, index);
        if (next.kind == STEP_APPEND) {
            choose_append(writer, session, change);
        } else if (next.kind == STEP_TRIM) {
            change->window = choose_window(random, model_count(session->kept, session->position));
            change->sinks = choose_sinks(random, session);
        } else if (next.kind == STEP_REWIND) {
            change->rewind_to = choose_rewind(random, session);
        } else if (next.kind == STEP_FORK) {
            choose_fork(random, now, &next);
        } else if (next.kind == STEP_GC) {
            next.limit = rng_percent(random, 60)
                             ? GC_ONE_BYTE_LESS
                             : (gc_limit)rng_between(random, GC_ALL_FITS, GC_NO_AGE);
        }
    }
    if ((next.kind == STEP_APPEND && rng_percent(random, 3)) ||
        (next.kind == STEP_GC && rng_percent(random, 25)))
        next.edits[0].flags |= KVK_DRY_RUN;
    return next;
}

/* Whether a step gives a state again at a checkpoint's position. The checkpoint's own is then out
 * of sight until the state moves on, so nothing shows which of the two an interrupted step has
 * kept. */
static bool hides_a_checkpoint(const model *now, const step *next)
{
    bool hides = false;
    for (const edit *change = next->edits; change < next->edits + next->count; change++) {
        const model_session *session =
            &now->sessions[next->kind == STEP_SAVE ? next->source : change->session];
        hides |= session->layout && model_checkpoint_at(session, change->state_position);
    }
    return hides;
}

step script_next(script *writer, const model *now)
{
    for (;;) {
        step next = draw(writer, now);
        bool drops_one =
            next.kind == STEP_SQUEEZE || (next.kind == STEP_GC && next.limit == GC_ONE_BYTE_LESS);
        if ((next.kind == STEP_GC || next.kind == STEP_SQUEEZE) && !writer->makes_room)
            continue;
        if ((next.kind != STEP_SAVE || choose_save(writer, now, &next)) &&
            (next.kind != STEP_SQUEEZE || choose_squeeze(now, next.edits)) &&
            !(drops_one && model_droppable(now, &next).unsure) &&
            !(writer->is_interrupted && hides_a_checkpoint(now, &next)))
            return next;
    }
}
