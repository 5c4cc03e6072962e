/* A turn's path: read the request (request.c), find its model (router.c), predict its ids
 * (prompt.c), fetch (sharing.c), wait for a slot (slots.c) and prepare it (prepare.c). The caller
 * forwards the request, and shows the answer (counts.c). The slot is then free, and is saved later
 * (saving.c).
 */
#include "serve/turn/turn.h"

#include "common/memory.h"
#include "serve/journal.h"
#include "serve/turn/counts.h"
#include "serve/turn/prepare.h"
#include "serve/turn/prompt.h"
#include "serve/turn/router.h"
#include "serve/turn/saving.h"
#include "serve/turn/sharing.h"

#include <sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct turn {
    ticket ticket;
    preparation done;
    answer_scan scan;
    char *body;
    char path[64];
};

void turns_start(const turn_options *options)
{
    turn_settings = *options;
    if (options->store && saving_start() != KVK_OK) {
        journal_fault("prompts will not be kept: %s", kvk_error());
        turn_settings.store = NULL;
    }
    if (turn_settings.store)
        sharing_start();
    router_start();
}

void turns_stop(void)
{
    saving_stop();
    sharing_stop();
    models_lock();
    while (models)
        model_unlist(models);
    models_unlock();
}

static bool is_refused(const caller *who)
{
    return turn_settings.own_key && upstream_call(who, "/props", NULL, NULL) != KVK_OK &&
           upstream_status() / 100 == 4;
}

static void find_owner(ticket *mine)
{
    const char *key = mine->who.api_key;
    char digest[SHA256_DIGEST_STRING_LENGTH];
    if (key && *key && !turn_settings.share_keys)
        snprintf(mine->owner.scope, sizeof mine->owner.scope, "key-%.32s",
                 SHA256Data((const uint8_t *)key, strlen(key), digest));
    json_t *own = json_object_get(mine->request.body, "lora");
    bool has_own = mine->served->has_adapters && json_array_size(own) > 0;
    models_lock();
    json_decref(mine->owner.adapters);
    mine->owner.adapters = json_incref(has_own ? own : mine->served->adapters);
    models_unlock();
    mine->kept = cache_serves(mine->served->kept, &mine->owner) ? mine->served->kept : NULL;
}

/* A request that cannot be told its slot can be drawn to it only if its ids are right, and if their
 * front can be computed alone. */
static bool can_steer(const ticket *mine)
{
    json_t *answer = NULL;
    bool right = mine->request.media_at < 0 && mine->kept == mine->served->kept &&
                 model_call(mine->served, &mine->who, "/v1/messages/count_tokens",
                            json_copy(mine->request.given), &answer) == KVK_OK &&
                 json_integer_value(json_object_get(answer, "input_tokens")) == mine->prompt.count;
    json_decref(answer);
    return right;
}

/* False if the server is sure to refuse the request. */
static bool predict(ticket *mine)
{
    request *read = &mine->request;
    if (prompt_predict(mine->served, &mine->who, read, &mine->prompt) != KVK_OK) {
        read->uncached = "the server did not render its prompt";
        return !(read->route == ROUTE_CHAT && read->verbatim && upstream_status() == 400);
    }
    if (mine->prompt.count >= mine->served->context)
        read->uncached = "it is longer than the context";
    else if (mine->steered && !can_steer(mine))
        read->uncached = "this build lets nobody choose its slot";
    return true;
}

static bool take_all(ticket *mine)
{
    model *served = mine->served;
    route asked = mine->request.route;
    bool first, shareable = asked != ROUTE_ADAPTERS && asked != ROUTE_ERASE &&
                            !served->has_adapters && !served->traits.needs_boundaries;
    if (!slots_take_all(mine, shareable, &first))
        return false;
    for (int i = 0; first && i < served->slot_count; i++)
        prepare_uncached(mine, i);
    if (first && shareable)
        slots_share(served);
    return true;
}

/* Whether /v1/messages ignores id_slot. The first such request finds that out for all. */
static bool needs_steering(ticket *mine)
{
    model *served = mine->served;
    bool first;
    models_lock();
    bool probed = served->messages_probed, obey = served->messages_obey;
    models_unlock();
    if (probed || !slots_take_all(mine, false, &first))
        return !obey;
    if (!served->messages_probed) {
        for (int i = 0; i < served->slot_count; i++)
            saving_dump(served, i);
        obey = model_messages_obey(served);
        for (int i = 0; i < (obey ? 1 : served->slot_count); i++)
            prepare_empty(served, i);
    }
    models_lock();
    served->messages_probed = true;
    obey = served->messages_obey |= obey;
    slots_release_all(served);
    models_unlock();
    return !obey;
}

/* False if it has no slot: the server will refuse it, or the client has gone. */
static bool take_and_prepare(turn *current)
{
    ticket *mine = &current->ticket;
    const model *served = mine->served;
    request *read = &mine->request;
    const json_t *caching = json_object_get(read->body, "cache_prompt");
    mine->steered = read->route == ROUTE_MESSAGES && needs_steering(mine);
    read->slot = read->slot < 0 || mine->steered ? -1 : read->slot % served->slot_count;
    if (!read->uncached &&
        !(json_is_boolean(caching) ? json_is_true(caching) : served->caches_prompts))
        read->uncached = "cache_prompt is off";
    find_owner(mine);
    if (!read->uncached && mine->kept && !served->traits.needs_boundaries && !mine->steered &&
        !may_move_chunks(mine)) {
        kinship kin = slots_take_at_once(mine);
        if (kin != UNRELATED) {
            prepare_sequel(mine, kin, &current->done);
            return true;
        }
    }
    if (!read->uncached && !predict(mine))
        return false;
    if (!read->uncached) /* before it has a slot, so that no other request waits */
        current->done.fetched = sharing_fetch(mine);
    read->spreads |= read->uncached && mine->steered;
    if (read->spreads)
        return take_all(mine);
    if (!slots_take(mine))
        return false;
    find_owner(mine); /* A request ahead of it may have set other adapters. */
    if (read->uncached)
        prepare_uncached(mine, mine->index);
    else
        prepare_prompt(mine, &current->done);
    return true;
}

static void discard(turn *current)
{
    ticket *mine = &current->ticket;
    models_lock(); /* Its slot shares the JSON. */
    if (mine->served)
        router_release(mine->served);
    request_release(&mine->request);
    json_decref(mine->owner.adapters);
    models_unlock();
    free(mine->prompt.at);
    free(current->body);
    free(current);
}

turn *turn_begin(const turn_request *from, const char **body, size_t *size)
{
    request read;
    *body = NULL;
    *size = 0;
    /* The key comes first, since reading a body takes many times its size. */
    if (strcmp(from->method, "POST") == 0 && is_refused(&from->who))
        return NULL;
    if (!request_read(from, &read)) {
        router_let_pass(from);
        return NULL;
    }
    turn *current = must(calloc(1, sizeof *current));
    ticket *mine = &current->ticket;
    *mine = (ticket){.who = from->who, .request = read};
    snprintf(current->path, sizeof current->path, "%s", from->path);
    if (!(mine->served = router_find(from, &read)) || !take_and_prepare(current)) {
        discard(current);
        return NULL;
    }
    if (!mine->request.spreads && mine->request.slot < 0)
        *body = current->body = request_with_slot(from, mine->index, size);
    return current;
}

void turn_watch(turn *current, const char *bytes, size_t size)
{
    if (!current->ticket.request.uncached)
        counts_scan(&current->scan, bytes, size);
}

/* Under the lock. */
static void note_answer(turn *current, answer_counts counts, long status, bool complete)
{
    const ticket *mine = &current->ticket;
    const preparation *done = &current->done;
    model *served = mine->served;
    slot *own = &served->slots[mine->index];
    bool counted = complete && counts.known;
    own->answered = status == 200 && !counted && !own->strayed;
    own->strayed &= !counted;
    own->total = counts.known ? counts.prompt + counts.generated : 0;
    own->asked = counts.known ? counts.prompt : own->asked;
    own->spoiled |=
        served->traits.shifting.context_shift && !(counted && own->total < served->context);
    /* Reusing more than the common prefix means that rows were moved. */
    bool moved = done->has_chunks && (!counts.known || counts.cached > done->held);
    if (moved && own->exact > done->held)
        own->exact = done->held;
    /* A unified cache that ran out of cells has dropped idle slots, and does not say which. */
    int64_t cells = 0;
    for (int i = 0; i < served->slot_count; i++)
        cells += slot_size(&served->slots[i]);
    for (int i = 0; served->unified && cells > served->context && i < served->slot_count; i++) {
        slot *other = &served->slots[i];
        if (other->state == SLOT_FREE && other->occupied && other->unsaved_since <= 0)
            slot_forget(served, other, false);
    }
}

static void report(turn *current, answer_counts counts, double seconds_per_token)
{
    const ticket *mine = &current->ticket;
    preparation *done = &current->done;
    int64_t prompt = mine->prompt.count > done->held ? mine->prompt.count : done->held;
    turn_record record = {.path = current->path, .slot = mine->index, .why = done->why};
    record.prompt_tokens = counts.known ? counts.prompt : prompt;
    int64_t cached = counts.known ? counts.cached : done->held;
    record.computed = record.prompt_tokens - cached + done->computed;
    record.reused = cached > done->computed ? cached - done->computed : 0;
    record.restored = done->restored < record.reused ? done->restored : record.reused;
    record.fetched = done->fetched;
    double saved = (double)record.reused * seconds_per_token - done->restore_seconds;
    record.seconds_saved = saved > 0 ? saved : 0;
    record.reason = done->reason;
    if (record.reused + 1 < done->restored) {
        record.reason = "declined";
        snprintf(done->why, sizeof done->why,
                 "the server used only %" PRId64 " of the %" PRId64 " tokens that were restored",
                 record.reused, done->restored);
    } else if (record.reused >= record.prompt_tokens - 1 && record.reused > 0) {
        record.reason = "all_reused";
        snprintf(done->why, sizeof done->why, "the server always computes the last token");
    } else if (!done->reason || cached > done->held) {
        record.reason = mine->kept ? "new_tokens" : "no_store";
        snprintf(done->why, sizeof done->why, "the prompt is new from position %" PRId64,
                 record.reused);
    }
    journal_turn(&record);
}

static void end_cached(turn *current, long status, bool complete)
{
    model *served = current->ticket.served;
    answer_counts counts = counts_of(&current->scan);
    counts.known &= status == 200;
    if (counts.known)
        model_time_prefill(served, counts.prompt - counts.cached, counts.prefill_seconds);
    models_lock();
    note_answer(current, counts, status, complete);
    double rate = served->prefill_tokens > 0 ? served->prefill_seconds / served->prefill_tokens : 0;
    models_unlock();
    if (status < 400)
        report(current, counts, rate);
}

/* The server may have obeyed although its answer did not come. */
static void note_adapters(model *served, json_t *asked)
{
    json_t *now = NULL;
    if (model_call(served, NULL, "/lora-adapters", NULL, &now) != KVK_OK)
        now = json_incref(asked);
    models_lock();
    json_decref(served->adapters);
    served->adapters = now;
    models_unlock();
}

void turn_end(turn *current, long status, bool complete)
{
    ticket *mine = &current->ticket;
    const request *read = &mine->request;
    if (!read->uncached)
        end_cached(current, status, complete);
    else if (read->route == ROUTE_ADAPTERS && mine->served->has_adapters)
        note_adapters(mine->served, read->given);
    else if (read->route < ROUTE_ERASE && status == 200)
        journal_say("%s: not cached: %s", current->path, read->uncached);
    models_lock();
    for (int i = 0; status == 0 && i < mine->served->slot_count; i++) {
        if (read->spreads || i == mine->index)
            mine->served->slots[i].strayed = true;
    }
    if (read->spreads)
        slots_release_all(mine->served);
    else
        slots_release(mine->served, mine->index);
    models_unlock();
    discard(current);
}
