#include "human.h"
#include "output.h"
#include "progress.h"
#include "store.h"
#include "text.h"

static void collect(void *problems, const char *session, const char *message)
{
    json_array_append_new(problems, json_pack("{so so}", "session", text_json(session), "message",
                                              text_json(message)));
}

static kvk_status verify(const invocation *call, json_t *problems)
{
    kvk_store *store = NULL;
    TRY(kvk_open(call->operands[0], &call->open, &store));
    kvk_verify_options options = kvk_verify_options_init();
    options.session_count = call->operand_count - 1;
    options.sessions = options.session_count ? call->operands + 1 : NULL;
    options.problem = collect;
    options.context = problems;
    options.progress = progress_begin("verifying");
    kvk_status status = progress_end(kvk_verify(store, &options));
    status = store_explain(status, store, options.sessions, options.session_count);
    kvk_close(store);
    return status;
}

static void print_text(const json_t *problems)
{
    if (json_array_size(problems) == 0)
        output_text("ok: no problems found\n");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        const char *session = json_string_value(json_object_get(problem, "session"));
        if (session) {
            output_text("session \"");
            output_escaped(session);
            output_text("\": ");
        }
        output_escaped(json_string_value(json_object_get(problem, "message")));
        output_text("\n");
    }
}

static kvk_status report(const invocation *call, json_t *problems)
{
    int64_t count = (int64_t)json_array_size(problems);
    if (call->json)
        output_json(json_pack("{sb sO}", "ok", count == 0, "problems", problems));
    else
        print_text(problems);
    if (count == 0)
        return KVK_OK;
    return kvk_fail(KVK_DAMAGED, "found %s in %s", human_count(count, "problem").text,
                    call->operands[0]);
}

static kvk_status run(const invocation *call)
{
    json_t *problems = json_array();
    kvk_status status = verify(call, problems);
    /* Damage that keeps the store from opening is a finding too. */
    if (status == KVK_DAMAGED && json_array_size(problems) == 0)
        collect(problems, NULL, kvk_error());
    if (status == KVK_OK || status == KVK_DAMAGED)
        status = report(call, problems);
    json_decref(problems);
    return status;
}

const command verify_command = {
    .name = "verify",
    .operands = {"STORE", "[SESSION...]"},
    .summary = "Check every checksum and every invariant",
    .details = "Checks the whole store, or only the named sessions. Prints a line for each\n"
               "problem, and exits with 1 if there is one.",
    .example = "kvkeep verify cache",
    .access = KVK_INSPECT,
    .run = run,
};
