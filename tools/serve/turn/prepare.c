#include "serve/turn/prepare.h"

#include "base/ranges.h"
#include "serve/journal.h"
#include "serve/turn/prompt.h"
#include "serve/turn/saving.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static slot *slot_of(const ticket *mine)
{
    return &mine->served->slots[mine->index];
}

static json_t *own_adapters(const ticket *mine)
{
    return json_object_get(mine->request.body, "lora");
}

bool may_move_chunks(const ticket *mine)
{
    const json_t *asked = json_object_get(mine->request.body, "n_cache_reuse");
    return json_is_number(asked) ? json_number_value(asked) > 0
                                 : mine->served->traits.shifting.reuse;
}

void prepare_empty(model *served, int index)
{
    bool erased = model_erase(served, index) == KVK_OK;
    if (!erased)
        journal_fault("slot %d was not erased: %s", index, kvk_error());
    models_lock();
    slot_forget(served, &served->slots[index], erased);
    models_unlock();
}

/* Saves and empties a slot that the caller has. It stays occupied if that fails. */
static void vacate(model *served, int index)
{
    saving_dump(served, index);
    if (served->slots[index].occupied)
        prepare_empty(served, index);
}

/* Under the lock. The idle slot that should give up its cells next, or -1. */
static int in_the_way(const ticket *mine, int64_t needed)
{
    const model *served = mine->served;
    int oldest = -1;
    for (int i = 0; i < served->slot_count; i++) {
        const slot *each = &served->slots[i];
        if (i == mine->index)
            continue;
        needed += slot_size(each);
        if (each->state == SLOT_TAKEN || !each->occupied)
            continue;
        if (mine->steered && slot_attracts(each, mine->prompt))
            return i;
        if (oldest < 0 || each->used_in < served->slots[oldest].used_in)
            oldest = i;
    }
    return served->unified && needed > served->context ? oldest : -1;
}

/* In a unified cache a restore fails for want of the cells that idle slots hold, and a request
 * makes the server drop such slots, saved or not. Tells whether it emptied any. */
static bool make_room(const ticket *mine, int64_t needed)
{
    model *served = mine->served;
    int emptied = 0, index;
    models_lock();
    while (emptied < served->slot_count && !caller_is_gone(&mine->who) &&
           (index = in_the_way(mine, needed)) >= 0) {
        if (served->slots[index].state == SLOT_DUMPING) {
            models_wait(seconds_now() + 0.05);
            continue;
        }
        slots_borrow(served, index, vacate);
        emptied++;
    }
    models_unlock();
    return emptied > 0;
}

/* Under the lock. From now on the slot is this request's, and has or will have `count` ids. */
static void claim(const ticket *mine, int64_t count, bool known)
{
    slot *own = slot_of(mine);
    if (count >= 0) {
        free(own->ids.at);
        own->ids = ids_copy((ids){mine->prompt.at, count});
        own->prompt_count = own->asked = count;
    }
    owner_copy(&own->owner, &mine->owner);
    request_copy(&own->last, &mine->request);
    own->occupied = true;
    own->predicted = count >= 0;
    own->known = known;
    own->answered = false;
    own->total = 0;
    own->used_in = ++mine->served->turns;
    if (mine->kept && own->unsaved_since <= 0)
        own->unsaved_since = seconds_now();
}

void prepare_uncached(ticket *mine, int index)
{
    model *served = mine->served;
    slot *own = &served->slots[index];
    saving_dump(served, index);
    models_lock();
    /* Build 9222 aborts if a recurrent model's slot has exactly the prompt. */
    bool usable = strcmp(own->owner.scope, mine->owner.scope) == 0 && !served->has_adapters &&
                  !served->traits.needs_boundaries;
    models_unlock();
    if (!usable && mine->request.route != ROUTE_ERASE)
        vacate(served, index);
    models_lock();
    slot_forget(served, own, false);
    if (mine->request.route != ROUTE_ERASE)
        owner_copy(&own->owner, &mine->owner);
    models_unlock();
}

void prepare_sequel(ticket *mine, kinship kin, preparation *done)
{
    slot *own = slot_of(mine);
    models_lock();
    bool save = kin == REPEATS || saving_is_overdue(mine->served, own);
    done->held = own->total - 1;
    models_unlock();
    if (save)
        saving_dump(mine->served, mine->index);
    make_room(mine, done->held);
    models_lock();
    claim(mine, -1, false);
    own->exact = ALL_EXACT;
    own->goes_on |= kin == REPEATS;
    models_unlock();
}

typedef struct holding {
    int64_t common, usable;
    bool stays;     /* the slot may be left as it is */
    bool whole;     /* it has nothing else */
    bool continues; /* its last prompt is a front of this one */
} holding;

static holding look_at_slot(const ticket *mine)
{
    const model *served = mine->served;
    const slot *own = slot_of(mine);
    holding found = {0};
    models_lock();
    if (own->occupied && owners_equal(&own->owner, &mine->owner)) {
        found.common = ids_common(own->ids, mine->prompt);
        bool all = found.common == mine->prompt.count, media = mine->request.media_at >= 0;
        found.whole = own->known && found.common == own->ids.count;
        found.continues = own->predicted && own->total > 0 && found.common >= own->prompt_count &&
                          !all && !saving_is_overdue(served, own);
        /* State cannot go back, and build 9222 aborts if it need not go forward either. Without a
         * store it is not known whether the model has state. */
        if (!mine->kept)
            found.stays = !all || media || own->total > found.common + 1;
        else if (served->traits.needs_boundaries)
            found.stays =
                !own->spoiled && (all ? media && own->last.media_at >= 0 &&
                                            request_follows(&mine->request, &own->last) == EXTENDS
                                      : found.whole);
        else
            found.stays = !own->spoiled;
    }
    models_unlock();
    found.usable = found.stays ? found.common : 0;
    return found;
}

static kvk_status restore(ticket *mine, int fd, int64_t tokens)
{
    model *served = mine->served;
    json_t *answer = NULL;
    int64_t computed;
    vacate(served, mine->index);
    models_lock();
    slot_forget(served, slot_of(mine), false);
    models_unlock();
    /* A request empties a slot whose last one had other adapters, whatever was restored since. */
    if (served->has_adapters)
        TRY(model_prefill(served, NULL, mine->index, (ids){mine->prompt.at, 1}, own_adapters(mine),
                          &computed));
    kvk_status status = model_transfer(served, mine->index, "restore", fd, &answer);
    if (status == KVK_INVALID && make_room(mine, served->context + tokens))
        status = model_transfer(served, mine->index, "restore", fd, &answer);
    json_decref(answer);
    return status;
}

static void explain(preparation *done, const ticket *mine, const cache_offer *offer)
{
    static const char *const words[] = {"all_reused",     "new_tokens", "other_model",
                                        "cannot_go_back", "evicted",    "unsound"};
    if (mine->request.media_at >= 0 && done->held >= mine->prompt.count - 1) {
        done->reason = "media";
        snprintf(done->why, sizeof done->why,
                 "the store keeps nothing past the image or sound near token %" PRId64,
                 mine->prompt.count);
    } else if (offer->tokens >= done->held &&
               (size_t)offer->reason < sizeof words / sizeof *words) {
        done->reason = words[offer->reason];
        /* What follows a semicolon is advice for programs that use the library. */
        snprintf(done->why, sizeof done->why, "%.*s", (int)strcspn(offer->why, ";"), offer->why);
    }
}

/* Tells whether the store may continue the prompt. `found` is left as the slot then is. */
static bool restore_longest(ticket *mine, holding *found, preparation *done)
{
    const model *served = mine->served;
    double began = seconds_now();
    cache_offer offer = {.goes_on = true};
    char path[64];
    int fd;
    /* A restore must be worth its time, and it leaves a draft model with no cache. */
    int64_t enough = found->usable + found->usable / (served->has_draft ? 4 : 512);
    if (found->usable < served->traits.fewest_held)
        enough = 0;
    kvk_status status = slot_file_open(&fd, path);
    if (status == KVK_OK)
        status = cache_find(mine->kept, &mine->owner, mine->prompt, enough, fd, &offer);
    if (status == KVK_OK && offer.restorable) {
        status = restore(mine, fd, offer.tokens);
        *found = (holding){.common = found->common, .stays = status == KVK_OK, .whole = true};
        done->held = done->restored = found->usable = found->stays ? offer.tokens : 0;
        done->restore_seconds = seconds_now() - began;
    }
    if (status == KVK_OK) {
        explain(done, mine, &offer);
    } else {
        journal_fault("slot %d was not restored: %s", mine->index, kvk_error());
        done->reason = "fault";
        snprintf(done->why, sizeof done->why, "the restore failed");
    }
    if (fd >= 0)
        close(fd);
    return offer.goes_on || status != KVK_OK;
}

static bool prefill(ticket *mine, int64_t count, bool save, preparation *done)
{
    int64_t computed = 0;
    kvk_status status = model_prefill(mine->served, &mine->who, mine->index,
                                      (ids){mine->prompt.at, count}, own_adapters(mine), &computed);
    done->computed += computed;
    if (status == KVK_OK)
        done->held = count;
    else if (status != KVK_CANCELLED)
        journal_fault("slot %d was not prefilled: %s", mine->index, kvk_error());
    if (status != KVK_OK || !save)
        return status == KVK_OK;
    models_lock();
    claim(mine, count, true);
    models_unlock();
    saving_dump(mine->served, mine->index);
    models_lock();
    claim(mine, mine->prompt.count, false);
    models_unlock();
    return true;
}

/* Whether the server will surely choose this slot, by its likeness to the prompt. */
static bool is_likest(const ticket *mine, int64_t held)
{
    bool likest = held > mine->prompt.count / 2;
    models_lock();
    for (int i = 0; i < mine->served->slot_count; i++) {
        const slot *other = &mine->served->slots[i];
        likest &= i == mine->index || ids_common(other->ids, mine->prompt) < held;
    }
    models_unlock();
    return likest;
}

void prepare_prompt(ticket *mine, preparation *done)
{
    model *served = mine->served;
    slot *own = slot_of(mine);
    bool goes_on = true, chunks = may_move_chunks(mine);
    holding found = look_at_slot(mine);
    if (!found.continues || !found.stays || chunks)
        saving_dump(served, mine->index);
    saving_wait(mine, found.usable, chunks);
    found = look_at_slot(mine);
    done->held = found.usable;
    make_room(mine, mine->prompt.count);
    if (mine->kept && mine->prompt.count > 1)
        goes_on = restore_longest(mine, &found, done);
    if (!found.stays)
        vacate(served, mine->index);
    if (!found.stays && own->occupied) {
        mine->request.uncached = "its slot could not be erased";
        return;
    }
    done->has_chunks = chunks && found.stays && !found.whole;

    models_lock();
    if (!found.stays || done->restored > 0 || done->held <= own->exact)
        own->exact = ALL_EXACT;
    own->spoiled = false;
    own->stored = max64(done->restored, min64(own->stored, done->held));
    own->goes_on = goes_on;
    claim(mine, mine->prompt.count, false);
    models_unlock();

    int64_t stops[MOST_BOUNDARIES], last = mine->prompt.count - 1;
    size_t count = 0;
    if (mine->kept && served->traits.needs_boundaries)
        count = prompt_boundaries(served, &mine->who, &mine->request, mine->prompt, done->held,
                                  found.common, stops);
    for (size_t i = 0; i < count && prefill(mine, stops[i], true, done); i++)
        continue;
    if (mine->steered && done->held < last && !is_likest(mine, done->held))
        prefill(mine, last, false, done);
}
