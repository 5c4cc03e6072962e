#include "exercise.h"

#include "fuzz.h"
#include "support/batch.h"
#include "support/expect.h"
#include "support/shapes.h"

#include <stdlib.h>

/* A header can claim far more than there is, so only the ends of everything are touched. */
enum {
    MOST_ROWS = 100,
    MOST_BYTES = 1 << 16
};

static bool damage_seen;

static bool passes(kvk_status status)
{
    require(status == KVK_OK || *kvk_error());
    damage_seen |= status == KVK_DAMAGED;
    return status == KVK_OK;
}

static kvk_range end_of(kvk_range range, int64_t at_most)
{
    return (kvk_range){range.end - range.begin > at_most ? range.end - at_most : range.begin,
                       range.end};
}

static void read_tensor(const kvk_session *session, const kvk_layer *layer, size_t index,
                        kvk_range range)
{
    size_t row = kvk_row_bytes(&layer->tensors[index]);
    range = end_of(range, row > MOST_BYTES / MOST_ROWS ? 1 : MOST_ROWS);
    kvk_output outputs[KVK_MAX_TENSORS] = {{0}};
    uint8_t *rows = outputs[index].data = allocate(row * (size_t)(range.end - range.begin));
    bool copied =
        passes(kvk_read_layer(session, layer->number, &range, outputs, layer->tensor_count));
    kvk_view view;
    if (passes(kvk_view_rows(session, layer->number, index, range.begin, &view)) && copied)
        require(memcmp(view.data, rows, row) == 0);
    free(rows);
}

static void read_layer(const kvk_session *session, const kvk_layer *layer)
{
    kvk_ranges held;
    require_ok(kvk_held(session, layer->number, &held));
    for (size_t r = 0; r < held.count; r++)
        for (size_t t = 0; t < layer->tensor_count; t++)
            read_tensor(session, layer, t, held.at[r]);
}

static void read_contents(const kvk_session *session)
{
    static int32_t numbers[MOST_ROWS * KVK_MAX_COORDS];
    const kvk_span *spans = NULL;
    const kvk_field *fields = NULL;
    size_t count = 0;
    passes(kvk_read_spans(session, &spans, &count));
    passes(kvk_read_metadata(session, &fields, &count));
    for (size_t l = 0; l < session->layout.layer_count; l++)
        read_layer(session, &session->layout.layers[l]);
    for (size_t r = 0; r < session->history.kept.count; r++) {
        kvk_range range = end_of(session->history.kept.at[r], MOST_ROWS);
        passes(kvk_read_ids(session, &range, numbers));
        passes(kvk_read_coords(session, &range, numbers));
    }
    for (size_t s = 0; s < session->state_count; s++) {
        int64_t bytes = (int64_t)kvk_state_bytes(state_at(&session->layout, s));
        kvk_range range = end_of((kvk_range){0, bytes}, sizeof numbers);
        passes(kvk_read_state(session, s, &range, numbers));
    }
}

static void match_front(kvk_snapshot *snapshot, const kvk_session *session)
{
    int32_t ids[MOST_ROWS] = {0};
    kvk_range front = {0, session->position < MOST_ROWS ? session->position : MOST_ROWS};
    passes(kvk_read_ids(session, &front, ids));
    kvk_prompt prompt = kvk_prompt_init(&session->model, ids, front.end);
    const kvk_reuse *reuse = NULL;
    for (int named = 0; named < 2; named++, prompt.session = session->name)
        if (passes(kvk_match(snapshot, &prompt, &reuse)) && reuse->session)
            read_contents(reuse->session);
}

static void read_session(kvk_snapshot *snapshot, const kvk_session *session)
{
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    uint64_t shared = 0;
    read_contents(session);
    match_front(snapshot, session);
    passes(kvk_shared_bytes(session, &shared));
    require_ok(kvk_read_checkpoints(session, &checkpoints, &count));
    for (size_t i = 0; i < count; i++) {
        const kvk_session *earlier = NULL;
        if (passes(kvk_find_at(session, checkpoints[i].position, &earlier)))
            read_contents(earlier);
    }
}

static void append_to(kvk_store *handle, const kvk_session *session)
{
    bool small_state = session->state_count > 0;
    for (size_t s = 0; s < session->state_count; s++)
        small_state &= kvk_state_bytes(state_at(&session->layout, s)) < MOST_BYTES;
    if (token_bytes(&session->layout) > MOST_BYTES)
        return;
    batch *made = batch_new((batch_plan){
        session->name, &session->layout, session->position, 2, .no_ids = !session->has_ids,
        .state_position = small_state ? session->position + 2 : 0});
    made->update.metadata = &(kvk_field){"rope", NULL};
    made->update.metadata_count = 1;
    passes(kvk_append(handle, &made->update, NULL));
    batch_free(made);
}

static void change_session(kvk_store *handle, const kvk_session *session)
{
    passes(kvk_fork(handle, session->name, "forked", KVK_UNSET, NULL, NULL));
    append_to(handle, session);
    if (session->position > 0)
        passes(kvk_rewind(handle, session->name, session->position - 1, NULL));
    passes(kvk_trim(handle, session->name, 3, KVK_UNSET, NULL));
    if (passes(kvk_rename(handle, session->name, "renamed")))
        return;
    if (session->bytes < MOST_BYTES)
        passes(kvk_copy(session, handle, "copy", NULL));
}

typedef enum pass {
    READ,
    CHANGE,
    DELETE
} pass;

static void visit_sessions(kvk_store *handle, pass what)
{
    kvk_snapshot *snapshot = NULL;
    const char *const *names = NULL;
    size_t count = 0;
    if (!passes(kvk_snapshot_begin(handle, NULL, &snapshot)))
        return;
    bool listed = passes(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; listed && i < count; i++) {
        const kvk_session *session = NULL;
        if (what == DELETE)
            passes(kvk_delete(handle, &names[i], 1));
        else if (!passes(kvk_find(snapshot, names[i], &session)))
            continue;
        else if (what == READ)
            read_session(snapshot, session);
        else
            change_session(handle, session);
    }
    kvk_snapshot_end(snapshot);
}

static void read_all(kvk_store *handle, bool sound)
{
    damage_seen = false;
    visit_sessions(handle, READ);
    require(!sound || !damage_seen);
}

static void repair(kvk_store *handle)
{
    read_all(handle, passes(kvk_repair(handle, NULL)));
}

bool exercise(kvk_store *handle, repair_time when)
{
    bool verified = passes(kvk_verify(handle, NULL));
    read_all(handle, verified);
    if (when == REPAIR_FIRST && !verified)
        repair(handle);
    visit_sessions(handle, CHANGE);
    if (when == REPAIR_LATER)
        repair(handle);
    kvk_gc_options smaller = kvk_gc_options_init();
    smaller.max_bytes = MOST_BYTES / 16;
    passes(kvk_gc(handle, &smaller, NULL));
    visit_sessions(handle, DELETE);
    return verified;
}
