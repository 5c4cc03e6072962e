#include "serve/turn/model.h"

#include "common/memory.h"
#include "serve/journal.h"
#include "serve/settings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define BATCH_TOKENS 32

turn_options turn_settings;
model *models;

static const ids one_token = {(int32_t[]){0}, 1};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static pthread_once_t made = PTHREAD_ONCE_INIT;

static void make_condition(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

void models_lock(void)
{
    pthread_once(&made, make_condition);
    pthread_mutex_lock(&lock);
}

void models_wake(void)
{
    pthread_cond_broadcast(&changed);
}

void models_unlock(void)
{
    models_wake();
    pthread_mutex_unlock(&lock);
}

void models_wait(double until)
{
    struct timespec end = {(time_t)until, (long)((until - (double)(time_t)until) * 1e9)};
    pthread_cond_timedwait(&changed, &lock, &end);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

ids ids_copy(ids from)
{
    int32_t *at = must(malloc((size_t)(from.count + 1) * sizeof *at));
    if (from.count > 0)
        memcpy(at, from.at, (size_t)from.count * sizeof *at);
    return (ids){at, from.count};
}

bool owners_equal(const owner *a, const owner *b)
{
    return strcmp(a->scope, b->scope) == 0 &&
           (a->adapters == b->adapters || json_equal(a->adapters, b->adapters));
}

void owner_copy(owner *to, const owner *from)
{
    json_incref(from->adapters);
    json_decref(to->adapters);
    *to = *from;
}

char *model_path(const char *path, const char *name, const char *autoload)
{
    char *whole = must(malloc(strlen(path) + 3 * strlen(name) + 32)), *end = whole;
    end += sprintf(end, "%s%c%smodel=", path, strchr(path, '?') ? '&' : '?', autoload);
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        end += isalnum(*c) ? sprintf(end, "%c", *c) : sprintf(end, "%%%02X", *c);
    return whole;
}

static kvk_status call(const char *name, const caller *who, const char *path, json_t *body,
                       json_t **answer)
{
    caller self = {turn_settings.own_key, -1};
    char *routed = name ? model_path(path, name, "autoload=false&") : NULL;
    if (name && body)
        json_object_set_new(body, "model", json_string(name));
    kvk_status status = upstream_call(who ? who : &self, name ? routed : path, body, answer);
    free(routed);
    json_decref(body);
    return status;
}

kvk_status model_call(const model *served, const caller *who, const char *path, json_t *body,
                      json_t **answer)
{
    return call(served->name, who, path, body, answer);
}

void model_time_prefill(model *served, int64_t tokens, double seconds)
{
    /* A few tokens cost more each than a batch, so the quickest only stand in until one comes. */
    bool batch = tokens >= BATCH_TOKENS;
    if (tokens <= 0 || seconds <= 0)
        return;
    models_lock();
    bool stand_in = served->prefill_tokens < BATCH_TOKENS;
    bool quicker = seconds * served->prefill_tokens <= served->prefill_seconds * (double)tokens;
    if (stand_in && (batch || quicker))
        served->prefill_tokens = served->prefill_seconds = 0;
    if (batch || (stand_in && quicker)) {
        served->prefill_tokens += (double)tokens;
        served->prefill_seconds += seconds;
    }
    models_unlock();
}

static kvk_status compute(model *served, const caller *who, int index, ids prompt, json_t *more,
                          int64_t *computed)
{
    json_t *list = json_array(), *answer = NULL;
    for (int64_t i = 0; i < prompt.count; i++)
        json_array_append_new(list, json_integer(prompt.at[i]));
    json_t *body = json_pack("{sosisisis[s]}", "prompt", list, "n_predict", 0, "id_slot", index,
                             "n_cache_reuse", 0, "response_fields", "timings");
    json_object_update_new(body, more);
    TRY(model_call(served, who, "/completion", body, &answer));
    const json_t *timings = json_object_get(answer, "timings");
    *computed = json_integer_value(json_object_get(timings, "prompt_n"));
    model_time_prefill(served, *computed,
                       json_number_value(json_object_get(timings, "prompt_ms")) / 1000);
    json_decref(answer);
    return KVK_OK;
}

kvk_status model_prefill(model *served, const caller *who, int index, ids prompt, json_t *adapters,
                         int64_t *computed)
{
    return compute(served, who, index, prompt,
                   json_pack("{sbsO*}", "cache_prompt", true, "lora", adapters), computed);
}

static kvk_status act(const model *served, int index, const char *action, json_t *body,
                      json_t **answer)
{
    char path[64];
    snprintf(path, sizeof path, "/slots/%d?action=%s", index, action);
    return model_call(served, NULL, path, body, answer);
}

static kvk_status compute_afresh(model *served, int index, ids prompt)
{
    int64_t computed;
    return compute(served, NULL, index, prompt, json_pack("{sb}", "cache_prompt", false),
                   &computed);
}

/* A server with a projector may refuse to erase. One token that is nobody's then does as well. */
kvk_status model_erase(model *served, int index)
{
    kvk_status status = act(served, index, "erase", json_object(), NULL);
    return status == KVK_INVALID ? compute_afresh(served, index, one_token) : status;
}

static void name_descriptor(int fd, char path[64])
{
    snprintf(path, 64, "/proc/%ld/fd/%d", (long)getpid(), fd);
}

kvk_status slot_file_open(int *fd, char path[64])
{
    if ((*fd = memfd_create("kvkeep-slot", MFD_CLOEXEC)) < 0)
        return fail_errno("cannot make a slot file in memory");
    name_descriptor(*fd, path);
    return KVK_OK;
}

kvk_status model_transfer(const model *served, int index, const char *action, int fd,
                          json_t **answer)
{
    /* Anyone on this machine can ask a router's models for a file whose name they know. */
    uint64_t secret[2];
    char name[40], target[64], link[4200];
    if (getentropy(secret, sizeof secret) != 0)
        return fail_errno("cannot choose a name for a slot file");
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, secret[0], secret[1]);
    snprintf(link, sizeof link, "%s/%s", turn_settings.slot_folder, name);
    name_descriptor(fd, target);
    if (symlink(target, link) != 0)
        return fail_errno("cannot name a slot file in the server's folder");
    kvk_status status = act(served, index, action, json_pack("{ss}", "filename", name), answer);
    unlink(link);
    /* Build 9222 reports a failed save as a success. */
    const json_t *written = status == KVK_OK ? json_object_get(*answer, "n_written") : NULL;
    if (written && json_integer_value(written) == 0)
        return FAIL(KVK_IO, "the server wrote nothing; see its log");
    return status;
}

/* A switch as the server reads it. Each name in `on` and `off` has a space at both ends. */
static bool is_on(char *const *words, const char *on, const char *off, const char *variable,
                  bool unless_given)
{
    char name[64];
    const char *given = getenv(variable);
    snprintf(name, sizeof name, " %s ", given ? given : "");
    bool value = given ? strstr(" on enabled true 1 ", name) != NULL : unless_given;
    for (; *words; words++) {
        snprintf(name, sizeof name, " %s ", *words);
        value = strstr(on, name) || (value && !strstr(off, name));
    }
    return value;
}

static double number(const char *value)
{
    return value ? strtod(value, NULL) : 0;
}

static bool is_unified(char *const *words)
{
    return number(server_option(words, "--parallel", "-np", "LLAMA_ARG_N_PARALLEL")) < 1 ||
           is_on(words, " -kvu --kv-unified ", " -no-kvu --no-kv-unified ", "LLAMA_ARG_KV_UNIFIED",
                 false);
}

const char *model_batch_for_windows(char *const *words)
{
    const char *batch = server_option(words, "--batch-size", "-b", "LLAMA_ARG_BATCH");
    const char *micro = server_option(words, "--ubatch-size", "-ub", "LLAMA_ARG_UBATCH");
    micro = micro ? micro : "512";
    bool splits = number(micro) > 0 && number(batch ? batch : "2048") > number(micro);
    return splits && is_unified(words) ? micro : NULL;
}

/* A mistake in any of these costs only time. */
static void read_settings(model *served, char *const *words)
{
    served->unified = is_unified(words);
    served->caches_prompts =
        is_on(words, " --cache-prompt ", " --no-cache-prompt ", "LLAMA_ARG_CACHE_PROMPT", true);
    served->sleeps_after = number(server_option(words, "--sleep-idle-seconds", NULL, NULL));
    served->has_draft =
        server_option(words, "--model-draft", "-md", "LLAMA_ARG_SPEC_DRAFT_MODEL") ||
        server_option(words, "--spec-draft-model", "-hfd", NULL);
}

static kvk_status open_cache(model *served, server_facts facts)
{
    json_t *answer = NULL;
    char path[64];
    int fd = -1;
    kvk_status status = compute_afresh(served, 0, cache_probe_ids());
    if (status == KVK_OK)
        status = slot_file_open(&fd, path);
    if (status == KVK_OK)
        status = model_transfer(served, 0, "save", fd, &answer);
    facts.probe = path;
    if (status == KVK_OK)
        status = cache_open(turn_settings.store, &facts, &served->kept, &served->traits);
    if (fd >= 0)
        close(fd);
    json_decref(answer);
    return status;
}

/* Slot 0 was used last, so the server would choose any other by itself. */
bool model_messages_obey(model *served)
{
    json_t *answer = NULL;
    json_t *body = json_pack("{sisis[{ssss}]}", "max_tokens", 1, "id_slot", 0, "messages", "role",
                             "user", "content", "?");
    bool obey = compute_afresh(served, 0, one_token) == KVK_OK &&
                model_call(served, NULL, "/v1/messages", json_incref(body), NULL) == KVK_OK &&
                act(served, 0, "erase", json_object(), &answer) == KVK_OK &&
                json_integer_value(json_object_get(answer, "n_erased")) > 1;
    json_decref(answer);
    json_decref(body);
    return obey;
}

static void probe(model *served, char *const *words, const json_t *props)
{
    json_t *adapters = NULL;
    kvk_status status = model_call(served, NULL, "/lora-adapters", NULL, &adapters);
    served->has_adapters = json_array_size(adapters) > 0;
    if (status == KVK_OK && turn_settings.store)
        status = open_cache(
            served, (server_facts){.arguments = words, .props = props, .adapters = adapters});
    const char *batch = served->traits.slides ? model_batch_for_windows(words) : NULL;
    if (status == KVK_OK && batch && served->slot_count > 1) {
        cache_close(served->kept);
        served->kept = NULL;
        served->traits = (cache_traits){0};
        status =
            FAIL(KVK_UNSUPPORTED,
                 "llama.cpp can lose a part of its sliding window; give it --batch-size %s", batch);
    }
    if (status != KVK_OK)
        journal_fault("the prompts of %s will not be kept: %s",
                      served->name ? served->name : "this server", kvk_error());
    json_decref(adapters);
    served->messages_probed = served->messages_obey = served->slot_count == 1;
    /* The probe, or in a router a request that went before them, may be in any slot. */
    for (int i = 0; i < served->slot_count; i++)
        served->slots[i].occupied = served->slots[i].spoiled =
            act(served, i, "erase", json_object(), NULL) != KVK_OK && i == 0;
}

model *model_open(const char *name, json_t *arguments)
{
    json_t *props = NULL;
    if (call(name, NULL, "/props", NULL, &props) != KVK_OK) {
        journal_fault("prompts will not be kept: %s", kvk_error());
        return NULL;
    }
    json_int_t count = json_integer_value(json_object_get(props, "total_slots"));
    count = count > 0 && count < 65536 ? count : 1;
    model *served = must(calloc(1, sizeof *served + (size_t)count * sizeof(slot)));
    char **words = must(calloc(json_array_size(arguments) + 1, sizeof *words));
    for (size_t i = 0; i < json_array_size(arguments); i++)
        words[i] = (char *)json_string_value(json_array_get(arguments, i));
    served->name = name ? must(strdup(name)) : NULL;
    served->arguments = json_incref(arguments);
    served->slot_count = (int)count;
    served->context = json_integer_value(
        json_object_get(json_object_get(props, "default_generation_settings"), "n_ctx"));
    read_settings(served, name ? words : turn_settings.arguments);
    probe(served, name ? words : turn_settings.arguments, props);
    models_lock();
    served->users = 1;
    served->next = models;
    models = served;
    models_unlock();
    free(words);
    json_decref(props);
    return served;
}

void model_release(model *served)
{
    if (--served->users > 0)
        return;
    for (slot *each = served->slots; each < served->slots + served->slot_count; each++) {
        request_release(&each->last);
        json_decref(each->owner.adapters);
        free(each->ids.at);
    }
    cache_close(served->kept);
    json_decref(served->adapters);
    json_decref(served->arguments);
    free(served->name);
    free(served);
}

void model_unlist(model *served)
{
    for (model **link = &models; *link; link = &(*link)->next) {
        if (*link == served) {
            *link = served->next;
            model_release(served);
            return;
        }
    }
}
