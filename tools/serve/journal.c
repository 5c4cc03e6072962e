#include "serve/journal.h"

#include "common/human.h"
#include "common/memory.h"
#include "common/output.h"
#include "serve/store.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    json_t *requests; /* a count for each reason */
    int64_t prompt_tokens, reused, restored, computed, saves, added, faults;
    double seconds_saved, seconds_saving;
} totals;

static struct {
    bool used, up;
    json_t *fetches, *pushes; /* a count for each result */
    int64_t fetched;
    uint64_t bytes_fetched, bytes_pushed;
    double seconds_fetching;
} bucket;

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    output_message(line);
}

void journal_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void journal_fault(const char *format, ...)
{
    pthread_mutex_lock(&lock);
    totals.faults++;
    pthread_mutex_unlock(&lock);
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

static void count_as(json_t **counts, const char *word)
{
    if (!*counts)
        *counts = json_object();
    json_int_t before = json_integer_value(json_object_get(*counts, word));
    json_object_set_new(*counts, word, json_integer(before + 1));
}

static void count_turn(const turn_record *record)
{
    pthread_mutex_lock(&lock);
    count_as(&totals.requests, record->reason ? record->reason : "unknown");
    totals.prompt_tokens += record->prompt_tokens;
    totals.reused += record->reused;
    totals.restored += record->restored;
    totals.computed += record->computed;
    totals.seconds_saved += record->seconds_saved > 0 ? record->seconds_saved : 0;
    pthread_mutex_unlock(&lock);
}

void journal_turn(const turn_record *record)
{
    count_turn(record);
    phrase slot = {0}, saved = {0};
    if (record->slot >= 0)
        phrase_add(&slot, " slot %d", record->slot);
    if (record->fetched > 0)
        phrase_add(&saved, ", %" PRId64 " fetched from the bucket", record->fetched);
    if (record->seconds_saved > 0)
        phrase_add(&saved, ", %.2f s saved", record->seconds_saved);
    bool explained = record->why && *record->why;
    journal_say("%s%s: %s, %" PRId64 " reused (%" PRId64 " from the store), %" PRId64
                " computed%s%s%s",
                record->path, slot.text, human_count(record->prompt_tokens, "token").text,
                record->reused, record->restored, record->computed, saved.text,
                explained ? "; " : "", explained ? record->why : "");
}

void journal_save(int slot, int64_t tokens, int64_t added, double seconds)
{
    pthread_mutex_lock(&lock);
    totals.saves++;
    totals.added += added;
    totals.seconds_saving += seconds;
    pthread_mutex_unlock(&lock);
    journal_say("stored slot %d: %s, %" PRId64 " of them new, in %.2f s", slot,
                human_count(tokens, "token").text, added, seconds);
}

void journal_bucket_up(bool up)
{
    pthread_mutex_lock(&lock);
    bucket.used = true;
    bucket.up = up;
    pthread_mutex_unlock(&lock);
}

void journal_fetch(const char *result, int64_t tokens, uint64_t bytes, double seconds)
{
    pthread_mutex_lock(&lock);
    count_as(&bucket.fetches, result);
    bucket.fetched += tokens;
    bucket.bytes_fetched += bytes;
    bucket.seconds_fetching += seconds;
    pthread_mutex_unlock(&lock);
}

void journal_push(const char *result, int64_t tokens, uint64_t bytes, double seconds)
{
    pthread_mutex_lock(&lock);
    count_as(&bucket.pushes, result);
    bucket.bytes_pushed += bytes;
    pthread_mutex_unlock(&lock);
    if (tokens > 0)
        journal_say("pushed %s: %s went up, in %.2f s", human_count(tokens, "token").text,
                    human_size(bytes).text, seconds);
}

static void describe(FILE *page, const char *name, const char *help)
{
    fprintf(page, "# HELP kvkeep_%s %s\n# TYPE kvkeep_%s %s\n", name, help, name,
            strstr(name, "_total") ? "counter" : "gauge");
}

static void metric(FILE *page, const char *name, double value, const char *help)
{
    describe(page, name, help);
    fprintf(page, "kvkeep_%s %.15g\n", name, value);
}

static void labelled(FILE *page, const char *name, const char *label, json_t *counts,
                     const char *help)
{
    describe(page, name, help);
    const char *word;
    json_t *count;
    json_object_foreach(counts, word, count)
        fprintf(page, "kvkeep_%s{%s=\"%s\"} %lld\n", name, label, word, json_integer_value(count));
}

static void print_bucket(FILE *page)
{
    metric(page, "bucket_up", bucket.up, "Whether the bucket is in use, or has failed.");
    labelled(page, "fetches_total", "result", bucket.fetches, "Look-ups in the bucket.");
    metric(page, "fetched_tokens_total", (double)bucket.fetched,
           "Prompt tokens that the bucket added to the store.");
    metric(page, "fetched_bytes_total", (double)bucket.bytes_fetched, "Bytes that came down.");
    metric(page, "fetching_seconds_total", bucket.seconds_fetching,
           "Time that requests waited for the bucket.");
    labelled(page, "pushes_total", "result", bucket.pushes, "Stored slots due for the bucket.");
    metric(page, "pushed_bytes_total", (double)bucket.bytes_pushed, "Bytes that went up.");
}

static void print_totals(FILE *page)
{
    labelled(page, "requests_total", "reason", totals.requests,
             "Prompts, by the reason that no more was reused.");
    metric(page, "prompt_tokens_total", (double)totals.prompt_tokens, "Tokens in prompts.");
    metric(page, "reused_tokens_total", (double)totals.reused,
           "Prompt tokens that came from a slot or the store.");
    metric(page, "restored_tokens_total", (double)totals.restored,
           "Prompt tokens that came from the store.");
    metric(page, "computed_tokens_total", (double)totals.computed,
           "Prompt tokens that were computed, also at the proxy's request.");
    metric(page, "saved_seconds_total", totals.seconds_saved,
           "An estimate of the time that reuse has saved.");
    metric(page, "saves_total", (double)totals.saves, "Times that a slot was stored.");
    metric(page, "stored_tokens_total", (double)totals.added, "Tokens that were new to the store.");
    metric(page, "storing_seconds_total", totals.seconds_saving, "Time spent storing slots.");
    metric(page, "faults_total", (double)totals.faults, "Failures that cost time but no answer.");
}

static void print_store(FILE *page, kvk_store *store)
{
    kvk_usage usage;
    bool up = store && serve_store_usage(store, &usage) == KVK_OK;
    metric(page, "store_up", up, "Whether the store can be read.");
    if (!up)
        return;
    metric(page, "store_sessions", (double)usage.sessions, "Sessions in the store.");
    metric(page, "store_live_bytes", (double)usage.live_bytes, "Bytes of the records in use.");
    metric(page, "store_disk_bytes", (double)usage.disk_bytes, "Bytes that it takes of its disk.");
    metric(page, "store_budget_bytes", (double)usage.budget, "Its budget, or 0 if it has none.");
}

char *journal_metrics(kvk_store *store)
{
    char *text = NULL;
    size_t size = 0;
    FILE *page = must(open_memstream(&text, &size));
    pthread_mutex_lock(&lock);
    print_totals(page);
    if (bucket.used)
        print_bucket(page);
    pthread_mutex_unlock(&lock);
    print_store(page, store);
    fclose(page);
    return must(text);
}
