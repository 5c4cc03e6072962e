#include "kvkeep/verify/findings.h"

#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "kvkeep/progress.h"

void findings_add(void *findings, const char *session, const char *message)
{
    json_array_append_new(findings, json_pack("{so so}", "session", text_json(session), "message",
                                              text_json(message)));
}

void findings_print(const json_t *findings, const char *label)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        const char *session = json_string_value(json_object_get(finding, "session"));
        output_text(label);
        if (session) {
            output_text("session \"");
            output_escaped(session);
            output_text("\": ");
        }
        output_escaped(json_string_value(json_object_get(finding, "message")));
        output_text("\n");
    }
}

kvk_verify_options findings_options(const char *const *names, size_t count, json_t *findings)
{
    kvk_verify_options options = kvk_verify_options_init();
    options.sessions = count ? names : NULL;
    options.session_count = count;
    options.problem = findings_add;
    options.context = findings;
    return options;
}

static kvk_status verify(const invocation *call, kvk_verify_options options)
{
    kvk_store *store = NULL;
    TRY(kvk_open(call->operands[0], &call->open, &store));
    options.progress = progress_begin("verifying");
    kvk_status status = progress_end(kvk_verify(store, &options));
    status = store_explain(status, store, options.sessions, options.session_count);
    kvk_close(store);
    return status;
}

kvk_status findings_collect(const invocation *call, const char *const *names, size_t count,
                            json_t *problems)
{
    size_t earlier = json_array_size(problems);
    kvk_status status = verify(call, findings_options(names, count, problems));
    /* Damage that keeps the store from opening is a finding too. */
    if (status == KVK_DAMAGED && json_array_size(problems) == earlier)
        findings_add(problems, NULL, kvk_error());
    return status == KVK_DAMAGED ? KVK_OK : status;
}
