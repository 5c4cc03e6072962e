#include "common/human.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/cmd/prompt_ids.h"
#include "kvkeep/show/counters.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct field_list {
    const char *at[KVK_MAX_MODEL_FIELDS]; /* each is KEY=VALUE */
    size_t count;
} field_list;

static struct {
    const char *model, *scope;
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

static void print_json(const kvk_reuse *reuse)
{
    output_json(json_pack("{so sI ss so}", "session",
                          text_json(reuse->session ? reuse->session->name : NULL), "tokens",
                          (json_int_t)reuse->tokens, "reason", reason_name(reuse->reason), "why",
                          text_json(reuse->why)));
}

static void print_text(const kvk_reuse *reuse)
{
    output_escaped(reuse->session ? reuse->session->name : "no match");
    output_format(": %" PRId64 " of %s can be reused", reuse->tokens,
                  human_count((int64_t)ids.count, "token").text);
    if (reuse->reason != KVK_ALL_REUSED) {
        output_text("; ");
        output_escaped(reuse->why);
    }
    output_text("\n");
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
    const kvk_reuse *reuse = NULL;
    kvk_status status = kvk_match(snapshot, &prompt, &reuse);
    for (size_t i = 0; i < count; i++)
        free(keys[i]);
    TRY(status);
    if (call->json)
        print_json(reuse);
    else
        print_text(reuse);
    return KVK_OK;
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
               "16 MiB. Only sessions of the same model, fields and scope count; kvkeep show\n"
               "lists a session's fields. Finding nothing is no failure. An engine may still\n"
               "pass over the session: it also checks for NaNs, and whether its own model\n"
               "computed the rows.",
    .example = "echo '[1, 15043, 29892]' | kvkeep match cache --model llama",
    .access = KVK_INSPECT,
    .flags =
        {
            {"model", "NAME", parse_text, &flags.model, "the model (required)"},
            {"field", "KEY=VALUE", parse_field, &flags.fields,
             "one of the model's fields; give each of them"},
            {"scope", "NAME", parse_text, &flags.scope,
             "look in this scope (default: the empty one)"},
        },
    .check = check,
    .run = run,
};
