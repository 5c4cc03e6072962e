#include "workload.h"

#include "storage/env/holes.h"
#include "support/content.h"
#include "support/model_store.h"
#include "support/stores.h"
#include "support/suite.h"

#include <inttypes.h>
#include <kvkeep_formats.h>
#include <stdio.h>
#include <unistd.h>

enum {
    DRAWS = 500
};

script *workload_new(uint64_t seed)
{
    static const kvk_range sizes[SCRIPT_SHAPES] = {
        {1, 12}, {12, KIB}, {KIB, 8 * KIB}, {8 * KIB, 70 * KIB}};
    script *writer = script_new(seed, 200 * KIB);
    writer->makes_room = writer->is_interrupted = true;
    memset(writer->shapes, 0, sizeof writer->shapes);
    for (uint32_t i = 0; i < SCRIPT_SHAPES; i++) {
        int64_t bytes = rng_between(&writer->random, sizes[i].begin, sizes[i].end);
        random_shape(&writer->random, i, bytes, &writer->shapes[i]);
    }
    return writer;
}

static action_kind kind_of(const step *taken)
{
    switch (taken->kind) {
    case STEP_TRIM:
        return ACTION_TRIM;
    case STEP_REWIND:
        return ACTION_REWIND;
    case STEP_RENAME:
        return ACTION_RENAME;
    case STEP_DELETE:
        return ACTION_DELETE;
    case STEP_FORK:
        return ACTION_FORK;
    case STEP_SAVE:
        return ACTION_SAVE;
    case STEP_GC:
        return ACTION_GC;
    case STEP_SQUEEZE:
        return ACTION_SQUEEZE;
    default:
        if (taken->count > 1)
            return ACTION_APPEND_MANY;
        if (!taken->edits[0].from_source &&
            (taken->edits[0].drop_checkpoint ||
             taken->edits[0].flags & (KVK_CHECKPOINT | KVK_PIN | KVK_UNPIN)))
            return ACTION_KEEP;
        return taken->edits[0].from_source ? ACTION_STAGED : ACTION_APPEND;
    }
}

/* ---- Choosing. Each returns false if the action is not possible now. ---- */

static bool names_fit(const model *store, const step *taken)
{
    const model_session *sessions = store->sessions;
    if (taken->kind == STEP_FORK)
        return sessions[taken->source].layout && !sessions[taken->edits[0].session].layout;
    if (taken->kind == STEP_GC || taken->kind == STEP_SQUEEZE)
        return model_droppable(store, taken).count > 0;
    if (taken->kind == STEP_SAVE)
        return true;
    if (taken->kind == STEP_RENAME && sessions[taken->edits[1].session].layout)
        return false;
    for (size_t i = 1; taken->kind == STEP_DELETE && i < taken->count; i++)
        if (!sessions[taken->edits[i].session].layout)
            return false;
    return taken->kind == STEP_APPEND || sessions[taken->edits[0].session].layout;
}

static bool choose_step(script *writer, const world *now, action *made)
{
    for (int draw = 0; draw < DRAWS; draw++) {
        made->step = script_next(writer, &now->store);
        /* Deleting several at once is rare in the script, but is what could be half done. */
        bool too_few = made->kind == ACTION_DELETE && made->step.count == 1 && draw < DRAWS * 3 / 4;
        if (kind_of(&made->step) == made->kind && !too_few && names_fit(&now->store, &made->step))
            return true;
    }
    return false;
}

static const kvk_tensor large_tensor = {"keys", KVK_F16, 8, 2048};
static const kvk_layer large_layer = {.tensors = &large_tensor, .tensor_count = 1};
static const kvk_layout large_layout = {&large_layer, 1, 0};

static void replace_with(script *writer, int session, int64_t bytes, action *made)
{
    made->step = (step){.kind = STEP_APPEND, .count = 1};
    made->step.edits[0] = (edit){
        .session = session,
        .flags = KVK_REPLACE,
        .layout = &large_layout,
        .tokens = bytes / token_bytes(&large_layout) + rng_between(&writer->random, 1, 20),
        .salt = ++writer->salt,
        .ids = true,
        .rewind_to = KVK_UNSET,
        .window = KVK_NO_WINDOW,
        .sinks = KVK_UNSET,
        .key = -1,
        .inexact_from = KVK_UNSET,
    };
}

static bool choose_large(script *writer, const world *now, action *made)
{
    (void)now;
    replace_with(writer, (int)rng_between(&writer->random, 0, MODEL_SESSIONS - 1), 8 * MIB, made);
    return true;
}

static bool is_large(const model_session *session)
{
    return session->layout == &large_layout &&
           model_seq_len(session) * token_bytes(&large_layout) > 2 * MIB;
}

/* By turns it makes a session large, and leaves more free pages than a budget allows. */
static bool choose_bounded(script *writer, const world *now, action *made)
{
    replace_with(writer, 0, is_large(&now->store.sessions[0]) ? 0 : 2 * MIB, made);
    return true;
}

/* Whatever the policy, it has only one session to choose: the one in `made->session`. Until that is
 * so, the action is a deletion or a replacement that leads there. */
static bool choose_make_room(script *writer, const world *now, action *made)
{
    const model_session *sessions = now->store.sessions;
    int victim = is_large(&sessions[1]) && !sessions[1].pinned;
    step others = {.kind = STEP_DELETE};
    for (int i = 0; i < MODEL_SESSIONS; i++)
        if (i != victim && sessions[i].layout &&
            (i == !victim || !sessions[i].pinned || sessions[i].layout == &large_layout))
            others.edits[others.count++].session = i;
    if (others.count > 0) {
        *made = (action){.kind = ACTION_DELETE, .step = others};
    } else if (!is_large(&sessions[victim]) || sessions[victim].pinned) {
        made->kind = ACTION_BOUNDED;
        replace_with(writer, victim, 2 * MIB, made);
    } else {
        made->session = victim;
        replace_with(writer, !victim, 2 * MIB, made);
        made->step.edits[0].flags = 0;
        made->step.edits[0].from_source = rng_percent(&writer->random, 50);
    }
    return true;
}

static bool choose_export(script *writer, const world *now, action *made)
{
    int first = (int)rng_between(&writer->random, 0, MODEL_SESSIONS - 1);
    for (int i = 0; i < MODEL_SESSIONS; i++) {
        made->session = (first + i) % MODEL_SESSIONS;
        if (now->store.sessions[made->session].layout)
            return true;
    }
    return false;
}

static bool choose_import(script *writer, const world *now, action *made)
{
    made->session = (int)rng_between(&writer->random, 0, MODEL_SESSIONS - 1);
    const model_session *target = &now->store.sessions[made->session];
    /* With no token to add it might change nothing, and the model cannot tell. */
    return now->exported.layout &&
           (target->layout != now->exported.layout || target->position != now->exported.position);
}

static bool choose_backup(script *writer, const world *now, action *made)
{
    (void)now;
    snprintf(made->backup, sizeof made->backup, "backup-%d-%" PRIu32, (int)getpid(),
             ++writer->salt);
    return true;
}

/* ---- The model's side ---- */

static uint32_t apply_create(world *expected, const action *taken)
{
    (void)taken;
    expected->has_store = true;
    return 0;
}

static uint32_t apply_step(world *expected, const action *taken)
{
    return model_apply(&expected->store, &taken->step).refusals;
}

bool action_apply_first_part(world *expected, const action *taken)
{
    step dropping = {.kind = STEP_DELETE, .count = 1, .edits[0].session = taken->session};
    return taken->kind == ACTION_MAKE_ROOM && !model_apply(&expected->store, &dropping).refusals;
}

static uint32_t apply_make_room(world *expected, const action *taken)
{
    action_apply_first_part(expected, taken);
    return apply_step(expected, taken);
}

static uint32_t apply_export(world *expected, const action *taken)
{
    expected->exported = expected->store.sessions[taken->session];
    return 0;
}

static uint32_t apply_import(world *expected, const action *taken)
{
    expected->store.sessions[taken->session] = expected->exported;
    model_touch(&expected->store, taken->session);
    return 0;
}

static uint32_t apply_compact(world *expected, const action *taken)
{
    (void)taken;
    return expected->open_elsewhere ? UINT32_C(1) << KVK_BUSY : 0;
}

/* ---- The library's side ---- */

static kvk_status run_open(actor *self, const action *taken)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = taken->kind == ACTION_CREATE ? KVK_CREATE : KVK_WRITE;
    options.durability = self->durability;
    kvk_close(self->store);
    return kvk_open(SITE "/" STORE_NAME, &options, &self->store);
}

static kvk_status run_step(actor *self, const action *taken)
{
    kvk_change changes[STEP_EDITS];
    return step_run(self->store, &taken->step, changes);
}

static kvk_status run_give_back(actor *self, const action *taken)
{
    (void)taken;
    return holes_give_back(self->store, SIZE_MAX);
}

static kvk_status run_bounded(actor *self, const action *taken)
{
    CHECKED(run_step(self, taken));
    CHECKED(kvk_set_budget(self->store, 1));
    return kvk_set_budget(self->store, 0);
}

static kvk_status run_make_room(actor *self, const action *taken)
{
    CHECKED(kvk_set_budget(self->store, usage_of(self->store).live_bytes + 768 * KIB));
    CHECKED(run_step(self, taken));
    return kvk_set_budget(self->store, 0);
}

static kvk_status run_export(actor *self, const action *taken)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    CHECKED(kvk_snapshot_begin(self->store, NULL, &snapshot));
    kvk_status status = kvk_find(snapshot, model_names[taken->session], &session);
    if (status == KVK_OK)
        status = kvk_export(session, SITE "/" EXPORT_NAME, NULL);
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status import_file(kvk_store *handle, const char *session, const char *path)
{
    kvk_import_options options = kvk_import_options_init();
    options.replace = true;
    kvk_file *file = NULL;
    CHECKED(kvk_file_open(path, &file));
    kvk_status status = kvk_import(handle, session, file, &options, NULL);
    kvk_file_close(file);
    return status;
}

static kvk_status run_import(actor *self, const action *taken)
{
    return import_file(self->store, model_names[taken->session], SITE "/" EXPORT_NAME);
}

static kvk_status run_sync(actor *self, const action *taken)
{
    (void)taken;
    return kvk_sync(self->store);
}

static kvk_status run_compact(actor *self, const action *taken)
{
    kvk_close(self->store);
    self->store = NULL;
    kvk_status status = kvk_compact(SITE "/" STORE_NAME, NULL, NULL);
    if (status == KVK_OK || status == KVK_BUSY)
        CHECKED(run_open(self, taken));
    return status;
}

static kvk_status run_backup(actor *self, const action *taken)
{
    char path[sizeof SITE + sizeof taken->backup];
    snprintf(path, sizeof path, SITE "/%s", taken->backup);
    return kvk_backup(self->store, path, NULL);
}

static const struct {
    const char *name;
    int percent; /* of random actions; the script's own mixture of steps has the rest */
    bool (*choose)(script *writer, const world *now, action *made);
    uint32_t (*apply)(world *expected, const action *taken);
    kvk_status (*run)(actor *self, const action *taken);
} kinds[ACTION_KINDS] = {
    [ACTION_CREATE] = {"create", 0, NULL, apply_create, run_open},
    [ACTION_OPEN] = {"open", 4, NULL, NULL, run_open},
    [ACTION_APPEND] = {"append", 0, choose_step, apply_step, run_step},
    [ACTION_APPEND_MANY] = {"append many", 0, choose_step, apply_step, run_step},
    [ACTION_STAGED] = {"staged append", 4, choose_step, apply_step, run_step},
    [ACTION_LARGE] = {"large append", 0, choose_large, apply_step, run_step},
    [ACTION_TRIM] = {"trim", 5, choose_step, apply_step, run_step},
    [ACTION_REWIND] = {"rewind", 5, choose_step, apply_step, run_step},
    [ACTION_RENAME] = {"rename", 2, choose_step, apply_step, run_step},
    [ACTION_DELETE] = {"delete", 3, choose_step, apply_step, run_step},
    [ACTION_EXPORT] = {"export", 6, choose_export, apply_export, run_export},
    [ACTION_IMPORT] = {"import", 6, choose_import, apply_import, run_import},
    [ACTION_SYNC] = {"sync", 4, NULL, NULL, run_sync},
    [ACTION_KEEP] = {"checkpoint/pin", 0, choose_step, apply_step, run_step},
    [ACTION_FORK] = {"fork", 2, choose_step, apply_step, run_step},
    [ACTION_SAVE] = {"save", 2, choose_step, apply_step, run_step},
    [ACTION_GC] = {"gc", 1, choose_step, apply_step, run_step},
    [ACTION_SQUEEZE] = {"over budget", 1, choose_step, apply_step, run_step},
    [ACTION_GIVE_BACK] = {"give back", 6, NULL, NULL, run_give_back},
    [ACTION_BOUNDED] = {"bounded file", 0, choose_bounded, apply_step, run_bounded},
    [ACTION_MAKE_ROOM] = {"making room", 0, choose_make_room, apply_make_room, run_make_room},
    [ACTION_COMPACT] = {"compact", 2, NULL, apply_compact, run_compact},
    [ACTION_BACKUP] = {"backup", 1, choose_backup, NULL, run_backup},
};

const char *action_name(action_kind kind)
{
    return kinds[kind].name;
}

static action scripted(script *writer, const world *now)
{
    step next = script_next(writer, &now->store);
    return (action){.kind = kind_of(&next), .step = next};
}

static bool choose(script *writer, const world *now, action_kind kind, action *made)
{
    *made = (action){.kind = kind};
    return !kinds[kind].choose || kinds[kind].choose(writer, now, made);
}

action action_of_kind(script *writer, const world *now, action_kind kind)
{
    action made;
    if (choose(writer, now, kind, &made) ||
        (kind == ACTION_IMPORT && choose(writer, now, ACTION_EXPORT, &made)) ||
        ((kind == ACTION_RENAME || kind == ACTION_FORK) &&
         choose(writer, now, ACTION_DELETE, &made)))
        return made;
    return scripted(writer, now);
}

action action_at_random(script *writer, const world *now)
{
    int64_t dice = rng_between(&writer->random, 0, 99);
    for (action_kind kind = 0; kind < ACTION_KINDS; kind++)
        if ((dice -= kinds[kind].percent) < 0)
            return action_of_kind(writer, now, kind);
    return scripted(writer, now);
}

uint32_t action_apply(world *expected, const action *taken)
{
    return kinds[taken->kind].apply ? kinds[taken->kind].apply(expected, taken) : 0;
}

/* A scripted append or save first makes up its data, and that must not count as inside the library.
 * So the linker's --wrap finds where its call begins. */
static void (*watch_append)(bool inside);

kvk_status __real_kvk_append_many(kvk_store *, const kvk_update *, size_t, kvk_change *);
kvk_status __wrap_kvk_append_many(kvk_store *store, const kvk_update *updates, size_t count,
                                  kvk_change *changes);

kvk_status __wrap_kvk_append_many(kvk_store *store, const kvk_update *updates, size_t count,
                                  kvk_change *changes)
{
    if (watch_append)
        watch_append(true);
    kvk_status status = __real_kvk_append_many(store, updates, count, changes);
    if (watch_append)
        watch_append(false);
    return status;
}

kvk_status __real_kvk_save(kvk_store *, const kvk_prompt *, kvk_base *, const kvk_update *,
                           kvk_change *);
kvk_status __wrap_kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                           const kvk_update *update, kvk_change *change);

kvk_status __wrap_kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                           const kvk_update *update, kvk_change *change)
{
    if (watch_append)
        watch_append(true);
    kvk_status status = __real_kvk_save(store, prompt, base, update, change);
    if (watch_append)
        watch_append(false);
    return status;
}

kvk_status action_run(actor *self, const action *taken, uint32_t refusals)
{
    bool appends = kinds[taken->kind].run == run_step &&
                   (taken->step.kind == STEP_APPEND || taken->step.kind == STEP_SQUEEZE ||
                    taken->step.kind == STEP_SAVE);
    watch_append = appends ? self->watch : NULL;
    if (self->watch && !appends)
        self->watch(true);
    kvk_status status = kinds[taken->kind].run(self, taken);
    if (self->watch && !appends)
        self->watch(false);
    watch_append = NULL;
    if (refusals ? refusals & UINT32_C(1) << status : status == KVK_OK)
        return KVK_OK;
    return kvk_fail(CONTENT_DIFFERS, "the model disagrees with a %s that gave %s: %s",
                    action_name(taken->kind), kvk_status_name(status), status ? kvk_error() : "");
}
