#include "common/human.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/cmd/prompt_ids.h"
#include "kvkeep/cmd/stored_models.h"
#include "kvkeep/show/counters.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct field_list {
    const char *at[KVK_MAX_MODEL_FIELDS]; /* each is KEY=VALUE */
    size_t count;
} field_list;

static struct {
    const char *model, *scope, *public_session;
    field_list fields;
} flags;

static id_list ids;

static kvk_status parse_field(const char *text, void *target)
{
    field_list *fields = target;
    if (text[0] == '=' || !strchr(text, '='))
        return kvk_fail(KVK_INVALID, "\"%s\" is not KEY=VALUE", text);
    if (fields->count == COUNT(fields->at))
        return kvk_fail(KVK_LIMIT, "a model has at most %d fields", KVK_MAX_MODEL_FIELDS);
    fields->at[fields->count++] = text;
    return KVK_OK;
}

typedef struct outcome {
    const kvk_reuse *reuse;
    char *why;         /* in place of the reuse's, or NULL */
    json_t *differing; /* the keys of the fields in which the models that were tried differ */
} outcome;

static void print_json(const outcome *found)
{
    const kvk_reuse *reuse = found->reuse;
    output_json(json_pack(
        "{so sI ss so sO}", "session", text_json(reuse->session ? reuse->session->name : NULL),
        "tokens", (json_int_t)reuse->tokens, "reason", reason_name(reuse->reason), "why",
        text_json(found->why ? found->why : reuse->why), "differing_fields", found->differing));
}

static void print_text(const outcome *found)
{
    const kvk_reuse *reuse = found->reuse;
    output_escaped(reuse->session ? reuse->session->name : "no match");
    output_format(": %" PRId64 " of %s can be reused", reuse->tokens,
                  human_count((int64_t)ids.count, "token").text);
    if (reuse->reason != KVK_ALL_REUSED) {
        output_text("; ");
        output_escaped(found->why ? found->why : reuse->why);
    }
    size_t count = json_array_size(found->differing);
    for (size_t i = 0; i < count; i++) {
        output_text(i ? "\", \"" : "\nthis is the best of several models, which differ in \"");
        output_escaped(json_string_value(json_array_get(found->differing, i)));
    }
    output_text(count ? "\"; choose one with --field\n" : "\n");
}

/* The keys of all fields on which the models do not agree, once each. */
static void list_differences(const stored_models *models, json_t *differing)
{
    json_t *seen = json_object();
    for (size_t i = 0; i < models->count; i++) {
        const char *keys[KVK_MAX_MODEL_FIELDS];
        const kvk_model *next = &models->at[(i + 1) % models->count]->model;
        size_t count = fields_not_in(&models->at[i]->model, next, keys);
        for (size_t k = 0; k < count; k++) {
            if (!json_object_get(seen, keys[k]))
                json_array_append_new(differing, text_json(keys[k]));
            json_object_set_new(seen, keys[k], json_true());
        }
    }
    json_decref(seen);
}

/* Names the field that keeps the most similar model from being the given one. */
static char *explain_fields(const stored_models *models, kvk_model given)
{
    const kvk_session *nearest = models->adapted;
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; i < models->count; i++) {
        const kvk_model *model = &models->at[i]->model;
        size_t count = fields_not_in(model, &given, NULL) + fields_not_in(&given, model, NULL);
        nearest = count < fewest ? models->at[i] : nearest;
        fewest = count < fewest ? count : fewest;
    }
    given.name = nearest->model.name;
    return kvk_check(nearest, &given, NULL) == KVK_WRONG_MODEL ? formatted("%s", kvk_error())
                                                               : NULL;
}

static char *explain_name(const stored_models *models)
{
    if (models->elsewhere)
        return formatted("only other scopes have the model \"%s\"; give its --scope", flags.model);
    if (models->similar)
        return formatted("no session has the model \"%s\"; did you mean \"%s\"?", flags.model,
                         models->similar);
    return formatted("no session has the model \"%s\"; kvkeep ls shows the models", flags.model);
}

/* A miss for another model says the least. */
static bool is_better(const kvk_reuse *reuse, const kvk_reuse *best)
{
    return !best || reuse->tokens > best->tokens ||
           (reuse->tokens == best->tokens && best->reason == KVK_OTHER_MODEL);
}

/* Tries each model that goes by the given name: with the given fields, or else with its own. */
static kvk_status match_models(kvk_snapshot *snapshot, kvk_prompt prompt,
                               const stored_models *models, outcome *found)
{
    const kvk_model *given = prompt.model;
    if (models->count == 0)
        TRY(kvk_match(snapshot, &prompt, &found->reuse));
    for (size_t i = 0; i < models->count; i++) {
        const kvk_model *stored = &models->at[i]->model;
        const kvk_model *fields = given->field_count > 0 ? given : stored;
        const kvk_reuse *reuse = NULL;
        prompt.model = &(kvk_model){stored->name, fields->fields, fields->field_count, NULL, 0};
        TRY(kvk_match(snapshot, &prompt, &reuse));
        found->reuse = is_better(reuse, found->reuse) ? reuse : found->reuse;
    }
    if (given->field_count == 0)
        list_differences(models, found->differing);
    if (found->reuse->reason != KVK_OTHER_MODEL)
        return KVK_OK;
    if (models->count == 0 && !models->adapted)
        found->why = explain_name(models);
    else if (models->count == 0 || given->field_count > 0)
        found->why = explain_fields(models, *given);
    return KVK_OK;
}

static kvk_status match(const invocation *call, kvk_snapshot *snapshot)
{
    kvk_field fields[KVK_MAX_MODEL_FIELDS];
    char *keys[KVK_MAX_MODEL_FIELDS];
    size_t count = flags.fields.count;
    for (size_t i = 0; i < count; i++) {
        const char *text = flags.fields.at[i];
        size_t length = strcspn(text, "=");
        keys[i] = must(strndup(text, length));
        fields[i] = (kvk_field){keys[i], text + length + 1};
    }
    kvk_model model = {.name = flags.model, .fields = fields, .field_count = count};
    kvk_prompt prompt = kvk_prompt_init(&model, ids.at, (int64_t)ids.count);
    prompt.scope = flags.scope;
    prompt.public_session = flags.public_session;
    stored_models models;
    outcome found = {.differing = json_array()};
    kvk_status status = stored_models_find(snapshot, flags.model, &prompt, &models);
    if (status == KVK_OK)
        status = match_models(snapshot, prompt, &models, &found);
    if (status == KVK_OK)
        (call->json ? print_json : print_text)(&found);
    for (size_t i = 0; i < count; i++)
        free(keys[i]);
    free(models.at);
    free(found.why);
    json_decref(found.differing);
    return status;
}

static kvk_status check(const invocation *call)
{
    (void)call;
    if (!flags.model || !*flags.model)
        return kvk_fail(KVK_INVALID, "match needs --model NAME; kvkeep ls shows the models");
    return KVK_OK;
}

/* The input comes first, so that no snapshot waits for a pipe. */
static kvk_status run(const invocation *call)
{
    kvk_status status = ids_read(call->operands[1], &ids);
    if (status == KVK_OK)
        status = store_read(call, match);
    free(ids.at);
    return status;
}

const command match_command = {
    .name = "match",
    .operands = {"STORE", "[FILE]"},
    .summary = "Find the longest reusable prefix of a prompt",
    .details = "FILE, or standard input, is a JSON array of up to 1,048,576 token ids, in up to\n"
               "16 MiB, or a tokenizer's JSON for one prompt. Only sessions of the same model\n"
               "and scope count. With no --field, it tries every model of that name. Finding\n"
               "nothing is no failure. An engine may still pass over the session: it also\n"
               "checks for NaNs, and whether its own model computed the rows.",
    .example = "echo '[1, 15043, 29892]' | kvkeep match cache --model llama",
    .access = KVK_INSPECT,
    .flags =
        {
            {"model", "NAME", parse_text, &flags.model, "the model, as ls shows it (required)"},
            {"field", "KEY=VALUE", parse_field, &flags.fields,
             "one of the model's fields; give all or none"},
            {"scope", "NAME", parse_text, &flags.scope,
             "look in this scope (default: the empty one)"},
            {"public", "SESSION", parse_text, &flags.public_session,
             "and in this session of the empty scope"},
        },
    .check = check,
    .run = run,
};
