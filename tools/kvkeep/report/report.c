#include "common/human.h"
#include "common/outcome.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/report/page.h"

#include <kvkeep_formats.h>
#include <stdlib.h>
#include <time.h>

static struct {
    const char *output, *tokenizer;
    uint32_t mode;
} flags = {.mode = 0600};

static vocabulary *words;

static kvk_status gather(const invocation *call, kvk_store *store, json_t *page)
{
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    const char *session = call->operands[1];
    kvk_status status =
        session ? page_add_session(page, snapshot, session, words) : page_add_store(page, snapshot);
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status save(const invocation *call, const json_t *page)
{
    size_t size = 0;
    char *text = page_render(page, &size);
    kvk_status status = kvk_write_file(flags.output, text, size, flags.mode);
    free(text);
    TRY(status);
    if (call->json) {
        output_json(
            json_pack("{so sI}", "file", text_json(flags.output), "bytes", (json_int_t)size));
    } else {
        output_escaped(flags.output);
        output_format(": %s\n", human_size(size).text);
    }
    const char *damage = json_string_value(json_object_get(page, "damage"));
    return damage ? kvk_fail(KVK_DAMAGED, "the page shows damage: %s", damage) : KVK_OK;
}

static kvk_status report(const invocation *call, kvk_store *store)
{
    json_t *page = json_pack("{so sI ss}", "path", text_json(kvk_store_path(store)), "made_ms",
                             (json_int_t)time(NULL) * 1000, "version", kvk_version());
    kvk_status status = gather(call, store, page);
    if (status == KVK_OK)
        status = save(call, page);
    json_decref(page);
    return status;
}

static kvk_status check(const invocation *call)
{
    if (flags.tokenizer && !call->operands[1])
        return kvk_fail(KVK_INVALID,
                        "a store's page has no tokens; name a session for --tokenizer");
    if (!flags.output || !*flags.output)
        return kvk_fail(KVK_INVALID, "report needs -o FILE, such as -o report.html");
    if (strcmp(flags.output, "-") == 0)
        return kvk_fail(KVK_INVALID, "report needs a file, and cannot write to standard output");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    kvk_status status = vocabulary_open(flags.tokenizer, &words);
    if (status == KVK_OK)
        status = store_use(call, report);
    vocabulary_close(words);
    return outcome_tell(status);
}

const command report_command = {
    .name = "report",
    .operands = {"STORE", "[SESSION]"},
    .summary = "Draw a store or a session as a web page",
    .details = "For a store: what is reused, what takes the space, what is shared and what is\n"
               "stale. For a session: the positions that each layer holds, its checkpoints, and\n"
               "heat maps of the norms of its keys and values. The page is one file, and uses no\n"
               "network.",
    .example = "kvkeep report cache chat -o chat.html",
    .access = KVK_INSPECT,
    .flags =
        {
            {"output", "FILE", parse_text, &flags.output, "the page to write; -o for short"},
            {"mode", "OCTAL", parse_mode, &flags.mode, "permissions of the file (default 600)"},
            TOKENIZER_FLAG(&flags.tokenizer),
        },
    .check = check,
    .run = run,
};
