#include "serve/turn/saving.h"

#include "base/ranges.h"
#include "base/system.h"
#include "common/memory.h"
#include "serve/journal.h"
#include "serve/turn/prompt.h"
#include "serve/turn/sharing.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define IDLE_SECONDS 0.03
#define MOST_DUMPS 16
#define MOST_BYTES ((int64_t)1 << 30)
/* A write that takes longer than these allow has stalled. */
#define WRITE_SECONDS 5.0
#define WRITE_BYTES_PER_SECOND 50e6

typedef struct dump {
    struct dump *next;
    model *served;
    int index, fd;
    int64_t used_in, bytes;
    char path[64], label[LABEL_SIZE];
    cache_entry entry;
    bool predicted; /* if not, the entry's prompt is an earlier one of the conversation */
    double seconds;
} dump;

/* Under the lock. The first dump is the one that is being written. */
static dump *dumps;
static double stalled_at;
static bool running, dumping_idle;
static pthread_t writer, keeper;

static void start_clock(void)
{
    if (dumps)
        stalled_at = seconds_now() + WRITE_SECONDS + (double)dumps->bytes / WRITE_BYTES_PER_SECOND;
}

static void discard(dump *made)
{
    if (made->fd >= 0)
        close(made->fd);
    json_decref(made->entry.owner.adapters);
    free(made->entry.prompt.at);
    free(made);
}

static bool wait_for_room(void)
{
    for (;;) {
        int64_t count = 0, bytes = 0;
        for (const dump *each = dumps; each; each = each->next) {
            count++;
            bytes += each->bytes;
        }
        if (count < MOST_DUMPS && bytes < MOST_BYTES)
            return true;
        if (seconds_now() >= stalled_at)
            return false;
        models_wait(stalled_at);
    }
}

/* The tokens that a context shift leaves in their place. */
static int64_t kept_by_shift(const model *served, const slot *from)
{
    const json_t *asked = json_object_get(from->last.body, "n_keep");
    int64_t keep = json_is_number(asked) ? json_integer_value(asked) : served->traits.shifting.keep;
    return min64(keep < 0 ? from->asked : keep, served->context - 4);
}

/* A slot that has not as many tokens as its answer counted may have served a request that was
 * cancelled on its way there. Only what agrees with the prompt is then stored. An answer that was
 * cut short has no count, but its beginning shows that the server took the request. */
static kvk_status describe(dump *made, const slot *from, int64_t tokens)
{
    bool as_counted = from->known ? tokens == from->ids.count
                                  : from->total > 0 && llabs(from->total - tokens) <= 1;
    made->entry.trusted =
        min64(from->exact, from->spoiled ? kept_by_shift(made->served, from) : ALL_EXACT);
    made->predicted = from->predicted || !as_counted;
    made->entry.uncounted = !as_counted;
    made->entry.label = made->label;
    made->used_in = from->used_in;
    owner_copy(&made->entry.owner, &from->owner);
    request_label(&from->last, made->label);
    if (made->predicted && !from->predicted)
        TRY(prompt_predict(made->served, NULL, &from->last, &made->entry.prompt));
    else
        made->entry.prompt = ids_copy((ids){from->ids.at, from->prompt_count});
    if (!as_counted && !from->answered)
        made->entry.trusted = min64(made->entry.trusted, made->entry.prompt.count);
    return KVK_OK;
}

/* While a slot is unsaved no earlier dump changes it, so its holder reads it without the lock. */
static kvk_status make_dump(dump *made, int64_t *tokens)
{
    json_t *answer = NULL;
    TRY(slot_file_open(&made->fd, made->path));
    kvk_status status = model_transfer(made->served, made->index, "save", made->fd, &answer);
    *tokens = json_integer_value(json_object_get(answer, "n_saved"));
    made->bytes = json_integer_value(json_object_get(answer, "n_written"));
    made->seconds =
        json_number_value(json_object_get(json_object_get(answer, "timings"), "save_ms")) / 1000;
    json_decref(answer);
    TRY(status);
    return describe(made, &made->served->slots[made->index], *tokens);
}

void saving_dump(model *served, int index)
{
    slot *from = &served->slots[index];
    models_lock();
    bool unsaved = from->unsaved_since > 0, room = unsaved && wait_for_room();
    models_unlock();
    if (!unsaved)
        return;
    dump *made = must(malloc(sizeof *made));
    *made = (dump){.served = served, .index = index, .fd = -1};
    int64_t tokens = 0;
    kvk_status status = room ? make_dump(made, &tokens)
                             : FAIL(KVK_IO, "writing to the store has stalled; see who holds it");
    if (status != KVK_OK)
        journal_fault("slot %d was not saved: %s", index, kvk_error());
    models_lock();
    from->unsaved_since = 0;
    if (status == KVK_OK && tokens == 0) {
        slot_forget(served, from, true);
    } else if (status == KVK_OK) {
        dump **link = &dumps;
        while (*link)
            link = &(*link)->next;
        *link = made;
        if (dumps == made)
            start_clock();
        from->stored = tokens;
        served->users++;
        served->dump_seconds = made->seconds;
        made = NULL;
    }
    models_unlock();
    if (made)
        discard(made);
}

static void write_first(void)
{
    dump *made = dumps;
    models_unlock();
    double began = seconds_now();
    cache_entry entry = made->entry;
    entry.prompt = made->predicted ? entry.prompt : (ids){0};
    ids all;
    int64_t added;
    bool saved = cache_save(made->served->kept, made->path, &entry, &all, &added) == KVK_OK;
    if (saved)
        journal_save(made->index, all.count, added, made->seconds + seconds_now() - began);
    else
        journal_fault("slot %d was not saved: %s", made->index, kvk_error());
    models_lock();
    if (saved)
        sharing_push(made->served, &entry.owner, all);
    slot *from = &made->served->slots[made->index];
    if (all.at && from->used_in == made->used_in) {
        free(from->ids.at);
        from->ids = all;
        from->known = true;
        from->prompt_count = min64(from->prompt_count, all.count);
    } else {
        free(all.at);
    }
    dumps = made->next;
    start_clock();
    model_release(made->served);
    models_unlock();
    discard(made); /* Freeing a large file takes time. */
    models_lock();
}

static void *write_dumps(void *unused)
{
    models_lock();
    while (running || dumps) {
        if (dumps)
            write_first();
        else
            models_wait(seconds_now() + 3600);
    }
    models_unlock();
    return unused;
}

/* Dumps then take at most 2% of a busy server's time. */
bool saving_is_overdue(const model *served, const slot *which)
{
    return which->unsaved_since > 0 &&
           seconds_now() > which->unsaved_since + fmax(5, 50 * served->dump_seconds);
}

/* A dump would hold up the next step of a tool loop, and any slot that is at work. But with a
 * bucket, that step may be on its way to another server. */
static double due_at(const model *served, const slot *which)
{
    double factor = sharing_is_on() ? 0 : 1;
    for (int i = 0; i < served->slot_count; i++)
        factor = served->slots[i].state == SLOT_TAKEN ? 10 : factor;
    double idle = fmax(factor > 0 ? IDLE_SECONDS : 0, factor * served->dump_seconds);
    if (served->sleeps_after > 0 && idle > served->sleeps_after / 2)
        idle = served->sleeps_after / 2;
    return saving_is_overdue(served, which) ? 0 : which->used_at + idle;
}

/* Dumps one free slot that is due by `time`, and returns 0; or tells when the next is due. */
static double dump_one(double time)
{
    double next = HUGE_VAL;
    for (model *served = models; served; served = served->next) {
        for (int i = 0; i < served->slot_count; i++) {
            slot *each = &served->slots[i];
            if (each->state != SLOT_FREE || each->unsaved_since <= 0)
                continue;
            double due = due_at(served, each);
            next = due < next ? due : next;
            if (due > time)
                continue;
            slots_borrow(served, i, saving_dump);
            return 0;
        }
    }
    return next;
}

static void *dump_when_idle(void *unused)
{
    models_lock();
    while (dumping_idle) {
        double now = seconds_now(), next = dump_one(now);
        if (next > 0)
            models_wait(next < now + 3600 ? next : now + 3600);
    }
    models_unlock();
    return unused;
}

static bool any_dumping(void)
{
    for (const model *served = models; served; served = served->next) {
        for (int i = 0; i < served->slot_count; i++) {
            if (served->slots[i].state == SLOT_DUMPING)
                return true;
        }
    }
    return false;
}

void saving_dump_idle(void)
{
    double until = seconds_now() + WRITE_SECONDS;
    models_lock();
    while (dump_one(HUGE_VAL) <= 0)
        continue;
    while (any_dumping() && seconds_now() < until)
        models_wait(until);
    models_unlock();
}

/* Whether tokens that begin with `front`, and may go on, give a prompt much more than it has. */
static bool is_useful(ids front, const ticket *mine, int64_t held)
{
    int64_t common = ids_common(front, mine->prompt);
    return common == front.count || common > held + 16;
}

/* State is of use only at its end, and a prompt that continues from there has taken that slot. */
static void dump_useful(const ticket *mine, int64_t held, double until)
{
    model *served = mine->served;
    for (int i = 0; i < served->slot_count && !served->traits.needs_boundaries; i++) {
        slot *each = &served->slots[i];
        while (each->state != SLOT_TAKEN && each->unsaved_since > 0 && seconds_now() < until &&
               owners_equal(&each->owner, &mine->owner) &&
               is_useful(each->ids, mine, max64(held, each->stored))) {
            if (each->state == SLOT_FREE)
                slots_borrow(served, i, saving_dump);
            else
                models_wait(until);
        }
    }
}

static bool is_awaited(const dump *made, const ticket *mine, int64_t held, bool own)
{
    return made->served == mine->served && owners_equal(&made->entry.owner, &mine->owner) &&
           ((own && made->index == mine->index) || is_useful(made->entry.prompt, mine, held));
}

void saving_wait(const ticket *mine, int64_t held, bool own)
{
    models_lock();
    dump_useful(mine, held, seconds_now() + WRITE_SECONDS);
    int64_t newest = mine->served->turns;
    while (seconds_now() < stalled_at && !caller_is_gone(&mine->who)) {
        const dump *each = dumps;
        while (each && !(each->used_in <= newest && is_awaited(each, mine, held, own)))
            each = each->next;
        if (!each)
            break;
        models_wait(seconds_now() + 0.05);
    }
    models_unlock();
}

static void stop(bool *flag, pthread_t thread)
{
    models_lock();
    bool started = *flag;
    *flag = false;
    models_unlock();
    if (started)
        pthread_join(thread, NULL);
}

static kvk_status start(bool *flag, pthread_t *thread, void *(*run)(void *))
{
    *flag = true;
    if ((errno = thread_start(thread, run, NULL)) == 0)
        return KVK_OK;
    *flag = false;
    return fail_errno("cannot start a thread");
}

kvk_status saving_start(void)
{
    TRY(start(&running, &writer, write_dumps));
    return start(&dumping_idle, &keeper, dump_when_idle);
}

void saving_stop(void)
{
    stop(&dumping_idle, keeper);
    saving_dump_idle();
    stop(&running, writer);
}
