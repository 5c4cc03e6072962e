#include "common/values.h"
#include "kvkeep/serve/serve.h"

serve_settings serve_flags = {.budget.bytes = KVK_UNSET};

kvk_status parse_port(const char *text, void *target)
{
    int64_t port = 0;
    if (parse_natural(text, &port) != KVK_OK || port > UINT16_MAX)
        return kvk_fail(KVK_INVALID, "\"%s\" is not a port; give a number from 0 to %d", text,
                        UINT16_MAX);
    return parse_text(text, target);
}

const command serve_command = {
    .name = "serve",
    .operands = {"STORE", "SERVER", "[ARGUMENT...]"},
    .summary = "Run llama-server, and keep its conversations",
    .details = "SERVER is llama-server, with its usual arguments. kvkeep answers in its place,\n"
               "saves what it computes, and restores the longest stored prefix of each prompt.\n"
               "The server's own --host, --port and TLS files apply to kvkeep. A new store's\n"
               "budget is a tenth of its disk, and at most half of what is free. Ctrl-C saves\n"
               "what is unsaved, and a second one stops at once.",
    .example = "kvkeep serve cache -- llama-server -m model.gguf",
    .access = KVK_CREATE,
    .flags =
        {
            {"host", "HOST", parse_text, &serve_flags.host,
             "the address to listen on (default 127.0.0.1)"},
            {"port", "N", parse_port, &serve_flags.port,
             "the port (default 8080), or 0 for any free one"},
            {"budget", "SIZE|none", limit_parse_budget, &serve_flags.budget,
             "set the store's budget, such as 20G"},
            {"remote", "URL", parse_text, &serve_flags.remote,
             "share prompts with other servers, in s3://bucket/prefix"},
            {"share-keys", NULL, parse_switch, &serve_flags.share_keys,
             "let clients with different API keys share prompts"},
        },
    .run = serve_run,
};
