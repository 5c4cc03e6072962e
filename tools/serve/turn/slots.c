#include "serve/turn/slots.h"

#include "serve/turn/sharing.h"

#include <stdlib.h>
#include <string.h>

/* A client that cancels can send its next request before the last has given its slot back. */
#define HANDOVER_SECONDS 0.1
#define LOOK_FOR_CLIENT_SECONDS 0.05

void slot_forget(model *served, slot *which, bool erased)
{
    request_release(&which->last);
    free(which->ids.at);
    *which = (slot){.state = which->state,
                    .occupied = !erased,
                    .spoiled = !erased,
                    .strayed = which->strayed,
                    .owner = which->owner,
                    .used_in = ++served->turns};
}

int64_t slot_size(const slot *which)
{
    return which->total > which->ids.count ? which->total : which->ids.count;
}

bool slot_attracts(const slot *which, ids prompt)
{
    int64_t common = ids_common(which->ids, prompt);
    return which->occupied && (common >= prompt.count - 1 ||
                               (common == which->ids.count && !which->predicted && !which->known));
}

/* A server that has slept has empty slots. Asking would not tell, since any call wakes it. */
static void allow_for_sleep(model *served)
{
    if (served->sleeps_after <= 0 || seconds_now() - served->used_at < served->sleeps_after - 0.25)
        return;
    for (int i = 0; i < served->slot_count; i++) {
        if (served->slots[i].state != SLOT_FREE || served->slots[i].unsaved_since > 0)
            return;
    }
    for (int i = 0; i < served->slot_count; i++)
        slot_forget(served, &served->slots[i], !served->slots[i].occupied);
}

static bool is_mine(const ticket *mine, const slot *which)
{
    return which->occupied && owners_equal(&which->owner, &mine->owner);
}

static void take(ticket *mine, int index)
{
    model *served = mine->served;
    mine->index = index;
    served->slots[index].state = SLOT_TAKEN;
    for (int i = 0; i < served->slot_count && !mine->request.uncached; i++) {
        slot *other = &served->slots[i];
        if (i != index && is_mine(mine, other) && request_follows(&mine->request, &other->last))
            other->goes_on = true;
    }
}

kinship slots_take_at_once(ticket *mine)
{
    model *served = mine->served;
    kinship found = UNRELATED;
    models_lock();
    allow_for_sleep(served);
    for (int i = 0; i < served->slot_count && !served->queue && !found; i++) {
        const slot *each = &served->slots[i];
        if (each->state != SLOT_FREE || !is_mine(mine, each) || each->spoiled || !each->total ||
            each->exact != ALL_EXACT || (mine->request.slot >= 0 && mine->request.slot != i))
            continue;
        found = request_follows(&mine->request, &each->last);
        /* Another server may have had the turns in between. */
        if (found == EXTENDS && (each->goes_on || sharing_is_on()))
            found = UNRELATED;
        if (found)
            take(mine, i);
    }
    models_unlock();
    return found;
}

/* How much the slot has for the request, if it holds the same conversation; else 0. Sharing only a
 * system prompt does not count, since the store gives that to another slot. */
static int64_t continuation(const ticket *mine, const slot *which)
{
    const request *read = &mine->request;
    if (!is_mine(mine, which) || read->uncached)
        return 0;
    int64_t common = ids_common(which->ids, mine->prompt);
    if (read->media_at >= 0 && which->last.body && which->last.media_at >= 0) {
        int64_t shared = request_shared_messages(read, &which->last);
        return shared > read->media_at ? common + shared : 0;
    }
    if (request_follows(read, &which->last))
        return common > which->asked ? common : which->asked;
    /* A prompt's last tokens can merge with what follows them. */
    bool restores_well = mine->kept && !mine->served->has_draft;
    return common > which->asked / 2 && (common >= which->asked - 2 || !restores_well) ? common : 0;
}

/* What is lost by using the slot for something else: its tokens, the less the longer ago. */
static double loss(const ticket *mine, const slot *which)
{
    bool own = is_mine(mine, which);
    if (!which->occupied)
        return 0;
    /* Only the server can tell what such a slot has, and infill relies on it. */
    if (own && mine->request.uncached && which->spoiled && which->ids.count == 0)
        return -1;
    int64_t lost = slot_size(which) - (own ? ids_common(which->ids, mine->prompt) : 0);
    return (double)(lost + 1) / (double)(mine->served->turns - which->used_in + 8);
}

static bool is_promised(const ticket *mine, int index)
{
    for (const ticket *earlier = mine->served->queue; earlier != mine; earlier = earlier->next) {
        if (earlier->waits_for < 0 || earlier->waits_for == index)
            return true;
    }
    return false;
}

/* The slot to take, or to wait for; or -1 to wait for any. */
static int choose(const ticket *mine, bool patient)
{
    const model *served = mine->served;
    int best = -1, cheapest = -1;
    int64_t most = 0;
    if (mine->request.slot >= 0)
        return mine->request.slot;
    for (int i = 0; i < served->slot_count; i++) {
        const slot *each = &served->slots[i];
        if (mine->steered && each->state == SLOT_TAKEN && each->ids.count > 0 &&
            slot_attracts(each, mine->prompt))
            return i;
        if (is_promised(mine, i))
            continue;
        int64_t has = each->state != SLOT_TAKEN || patient ? continuation(mine, each) : 0;
        if (has > most || (has > 0 && has == most && each->state == SLOT_FREE)) {
            most = has;
            best = i;
        }
        if ((each->state == SLOT_FREE || (each->state == SLOT_DUMPING && patient)) &&
            (cheapest < 0 || loss(mine, each) < loss(mine, &served->slots[cheapest])))
            cheapest = i;
    }
    return best >= 0 ? best : cheapest;
}

static void enqueue(ticket *mine)
{
    ticket **link = &mine->served->queue;
    while (*link)
        link = &(*link)->next;
    *link = mine;
    mine->next = NULL;
    mine->waits_for = -1;
    allow_for_sleep(mine->served);
}

static void dequeue(ticket *mine)
{
    ticket **link = &mine->served->queue;
    while (*link != mine)
        link = &(*link)->next;
    *link = mine->next;
}

bool slots_take(ticket *mine)
{
    bool taken = false;
    models_lock();
    double patient_until = seconds_now() + HANDOVER_SECONDS + 2 * mine->served->dump_seconds;
    enqueue(mine);
    while (!taken && !caller_is_gone(&mine->who)) {
        int index = choose(mine, seconds_now() < patient_until);
        taken = index >= 0 && mine->served->slots[index].state == SLOT_FREE &&
                !is_promised(mine, index);
        if (taken) {
            take(mine, index);
        } else if (mine->waits_for != index) {
            mine->waits_for = index;
            models_wake(); /* Later tickets may now have a slot. */
        } else {
            models_wait(seconds_now() + LOOK_FOR_CLIENT_SECONDS);
        }
    }
    dequeue(mine);
    models_unlock();
    return taken;
}

bool slots_take_all(ticket *mine, bool shareable, bool *first)
{
    model *served = mine->served;
    bool taken = false;
    models_lock();
    enqueue(mine);
    while (!taken && !caller_is_gone(&mine->who)) {
        *first = true;
        for (int i = 0; i < served->slot_count; i++)
            *first &= served->slots[i].state == SLOT_FREE;
        bool joins = shareable && served->shareable &&
                     strcmp(served->slots[0].owner.scope, mine->owner.scope) == 0;
        taken = served->queue == mine && (*first || joins);
        if (!taken)
            models_wait(seconds_now() + LOOK_FOR_CLIENT_SECONDS);
    }
    for (int i = 0; taken && i < served->slot_count; i++)
        served->slots[i].state = SLOT_TAKEN;
    served->sharers += taken;
    dequeue(mine);
    models_unlock();
    return taken;
}

void slots_share(model *served)
{
    models_lock();
    served->shareable = true;
    models_unlock();
}

void slots_release(model *served, int index)
{
    served->slots[index].state = SLOT_FREE;
    served->slots[index].used_at = served->used_at = seconds_now();
}

void slots_borrow(model *served, int index, void (*work)(model *served, int index))
{
    served->slots[index].state = SLOT_DUMPING;
    served->users++;
    models_unlock();
    work(served, index);
    models_lock();
    served->slots[index].state = SLOT_FREE;
    model_release(served);
    models_wake();
}

void slots_release_all(model *served)
{
    if (--served->sharers > 0)
        return;
    served->shareable = false;
    for (int i = 0; i < served->slot_count; i++)
        slots_release(served, i);
}
