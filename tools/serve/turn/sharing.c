#include "serve/turn/sharing.h"

#include "base/ranges.h"
#include "base/system.h"
#include "common/memory.h"
#include "kvkeep_remote.h"
#include "serve/journal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_PUSHES 64
#define STOP_SECONDS 10.0
#define FIRST_PAUSE_SECONDS 1.0

typedef struct push {
    struct push *next;
    model *served;
    owner owner;
    ids tokens;
} push;

static kvk_remote *remote;
static pthread_t pusher;

/* Under the lock. The first push may be under way. */
static push *pushes;
static bool running, down;
static double ping_at, pause_seconds = FIRST_PAUSE_SECONDS, stop_at = HUGE_VAL;

kvk_status sharing_open(const char *url)
{
    return kvk_remote_open(url, NULL, &remote);
}

bool sharing_is_on(void)
{
    return running && !down;
}

/* Under the lock. */
static void go_down(const char *why)
{
    if (!down)
        journal_fault("serving without the bucket until it answers: %s", why);
    down = true;
    ping_at = seconds_now() + pause_seconds;
    journal_bucket_up(false);
}

/* ---- Fetching ----------------------------------------------------------- */

typedef struct fetch {
    caller who;
    int64_t had;
    kvk_transfer transfer;
} fetch;

static bool is_wanted(void *who, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    return !caller_is_gone(who);
}

static kvk_status count_stored(kvk_store *store, const kvk_prompt *prompt, int64_t *count)
{
    kvk_read_options reading = kvk_read_options_init();
    reading.skip_checksums = true;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    TRY(kvk_snapshot_begin(store, &reading, &snapshot));
    kvk_status status = kvk_match(snapshot, prompt, &reuse);
    *count = status == KVK_OK ? reuse->tokens : 0;
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status fetch_into(kvk_store *store, const kvk_prompt *prompt, void *context)
{
    fetch *job = context;
    kvk_sync_options options = kvk_sync_options_init();
    options.progress = (kvk_progress){is_wanted, &job->who};
    TRY(count_stored(store, prompt, &job->had));
    return kvk_remote_fetch_prefix(remote, store, prompt, &options, &job->transfer);
}

int64_t sharing_fetch(const ticket *mine)
{
    if (!remote || !mine->kept)
        return 0;
    models_lock();
    bool on = sharing_is_on();
    models_unlock();
    if (!on) {
        journal_fetch("skipped", 0, 0, 0);
        return 0;
    }
    fetch job = {.who = mine->who};
    double began = seconds_now();
    /* A failure here is the store's, which the restore will report, or the client has gone. */
    if (cache_lend(mine->kept, &mine->owner, mine->prompt, fetch_into, &job) != KVK_OK)
        return 0;
    bool failed = job.transfer.outcome == KVK_REMOTE_FAILED;
    bool came = job.transfer.outcome == KVK_TRANSFERRED;
    models_lock();
    if (came)
        pause_seconds = FIRST_PAUSE_SECONDS;
    /* A bucket may answer each ping, and still be too slow for each fetch. */
    if (failed && !down) {
        go_down(job.transfer.why);
        pause_seconds = fmin(2 * pause_seconds, KVK_FETCH_PAUSE_MS / 1000.0);
    }
    models_unlock();
    int64_t gained =
        came ? max64(min64(job.transfer.position, mine->prompt.count) - job.had, 0) : 0;
    const char *result = came ? "fetched" : "nothing_new";
    journal_fetch(failed ? "failed" : result, gained, job.transfer.bytes, seconds_now() - began);
    return gained;
}

/* ---- Pushing ------------------------------------------------------------ */

/* Under the lock. */
static void drop(push **link)
{
    push *gone = *link;
    *link = gone->next;
    model_release(gone->served);
    json_decref(gone->owner.adapters);
    free(gone->tokens.at);
    free(gone);
}

void sharing_push(model *served, const owner *whose, ids tokens)
{
    if (!running)
        return;
    int count = pushes != NULL;
    push **link = pushes ? &pushes->next : &pushes;
    while (*link) {
        const push *each = *link;
        if (each->served == served && owners_equal(&each->owner, whose) &&
            ids_common(each->tokens, tokens) == each->tokens.count) {
            drop(link);
        } else {
            link = &(*link)->next;
            count++;
        }
    }
    *link = must(calloc(1, sizeof **link));
    **link = (push){.served = served, .tokens = ids_copy(tokens)};
    owner_copy(&(*link)->owner, whose);
    served->users++;
    if (pushes->next && count >= MOST_PUSHES) {
        drop(&pushes->next);
        journal_push("dropped", 0, 0, 0);
    }
}

static bool may_push(void *unused, uint64_t done, uint64_t total)
{
    (void)unused;
    (void)done;
    (void)total;
    models_lock();
    bool may = !down && seconds_now() < stop_at;
    models_unlock();
    return may;
}

static kvk_status push_from(kvk_store *store, const kvk_prompt *prompt, void *transfer)
{
    kvk_sync_options options = kvk_sync_options_init();
    options.progress.report = may_push;
    return kvk_push_prefix(remote, store, prompt, &options, transfer);
}

/* Under the lock, as is the next. Both give it up meanwhile. */
static void ping(void)
{
    models_unlock();
    kvk_status status = kvk_remote_ping(remote);
    models_lock();
    if (status != KVK_OK) {
        go_down(kvk_error());
        return;
    }
    if (down)
        journal_say("the bucket answers again");
    down = false;
    journal_bucket_up(true);
}

static void push_first(void)
{
    const push *first = pushes;
    kvk_transfer transfer = {0};
    double began = seconds_now();
    models_unlock();
    kvk_status status =
        cache_lend(first->served->kept, &first->owner, first->tokens, push_from, &transfer);
    models_lock();
    if (status == KVK_CANCELLED)
        return;
    if (status == KVK_OK) {
        journal_push("pushed", transfer.position, transfer.bytes, seconds_now() - began);
    } else {
        /* A bucket that only refuses to be written is still good for fetching. */
        char why[sizeof transfer.why];
        snprintf(why, sizeof why, "%s", kvk_error());
        ping();
        if (down)
            return;
        if (status != KVK_NOT_FOUND) /* as after a shift, when none of a slot could be stored */
            journal_fault("a prompt was not pushed: %s", why);
        journal_push(status == KVK_NOT_FOUND ? "not_stored" : "failed", 0, 0, 0);
    }
    drop(&pushes);
}

static void *push_all(void *unused)
{
    models_lock();
    ping();
    while (running) {
        if (down && seconds_now() >= ping_at)
            ping();
        else if (!down && pushes)
            push_first();
        else
            models_wait(down ? ping_at : seconds_now() + 3600);
    }
    if (down && pushes)
        ping();
    while (pushes && !down && seconds_now() < stop_at)
        push_first();
    if (pushes)
        journal_say("the latest prompts are in the store, but have not reached the bucket");
    while (pushes)
        drop(&pushes);
    models_unlock();
    return unused;
}

void sharing_start(void)
{
    if (!remote)
        return;
    models_lock();
    running = thread_start(&pusher, push_all, NULL) == 0;
    journal_bucket_up(running);
    if (!running)
        journal_fault("serving without the bucket: cannot start a thread");
    models_unlock();
}

void sharing_stop(void)
{
    models_lock();
    bool started = running;
    running = false;
    stop_at = seconds_now() + STOP_SECONDS;
    models_unlock();
    if (started)
        pthread_join(pusher, NULL);
    kvk_remote_close(remote);
}
