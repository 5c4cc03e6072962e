#include "options.h"

#include "common/arguments.h"
#include "common/output.h"
#include "common/store.h"
#include "common/table.h"
#include "common/text.h"
#include "common/values.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MIN_CONTEXT = 256,
    MAX_CONTEXT = 1 << 24,
    MAX_THREADS = 512
};

static options given = {
    .engine = ENGINE_DEFAULTS, .session = "chat", .max_tokens = 2048, .save_ms = DEFAULT_SAVE_MS};

static struct {
    bool resume, regenerate, undo, show, sessions;
    const char *fork;
} asked;

static kvk_status parse_real(const char *text, void *target)
{
    char *end = NULL;
    float number = strtof(text, &end);
    if (end == text || *end || !isfinite(number))
        return kvk_fail(KVK_INVALID, "\"%s\" is not a number", text);
    *(float *)target = number;
    return KVK_OK;
}

static kvk_status parse_cache_type(const char *text, void *target)
{
    static const enum ggml_type types[] = {GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16,
                                           GGML_TYPE_Q8_0, GGML_TYPE_Q5_1, GGML_TYPE_Q5_0,
                                           GGML_TYPE_Q4_1, GGML_TYPE_Q4_0};
    for (size_t i = 0; i < COUNT(types); i++)
        if (strcmp(text, ggml_type_name(types[i])) == 0) {
            *(enum ggml_type *)target = types[i];
            return KVK_OK;
        }
    return kvk_fail(KVK_INVALID, "\"%s\" is not f32, f16, bf16, q8_0, q5_1, q5_0, q4_1 or q4_0",
                    text);
}

static kvk_status parse_flash(const char *text, void *target)
{
    enum llama_flash_attn_type *type = target;
    if (strcmp(text, "on") == 0)
        *type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    else if (strcmp(text, "off") == 0)
        *type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    else if (strcmp(text, "auto") == 0)
        *type = LLAMA_FLASH_ATTN_TYPE_AUTO;
    else
        return kvk_fail(KVK_INVALID, "\"%s\" is not on, off or auto", text);
    return KVK_OK;
}

static kvk_status parse_lora(const char *text, void *target)
{
    engine_settings *settings = target;
    if (settings->lora_count == MAX_LORAS)
        return kvk_fail(KVK_INVALID, "the limit is %d adapters", MAX_LORAS);
    settings->loras[settings->lora_count++] = (kvk_llama_lora){text, 1};
    return KVK_OK;
}

static kvk_status parse_lora_scale(const char *text, void *target)
{
    engine_settings *settings = target;
    if (settings->lora_count == 0)
        return kvk_fail(KVK_INVALID, "it must follow a --lora");
    return parse_real(text, &settings->loras[settings->lora_count - 1].scale);
}

static const command chat_command = {
    .name = "kvkeep-chat",
    .operands = {"[MODEL]", "[MESSAGE]"},
    .access = KVK_CREATE,
    .flags =
        {
            {"session", "NAME", parse_text, &given.session, "the conversation (default chat)"},
            {"store", "DIR", parse_text, &given.store,
             "where it is kept (default ~/.local/share/kvkeep/chat)"},
            {"remote", "URL", parse_text, &given.remote,
             "share it with other machines, through s3://bucket/prefix"},
            {"system", "TEXT", parse_text, &given.system, "set the session's system prompt"},
            {"continue", NULL, parse_switch, &asked.resume, "finish an answer that was cut off"},
            {"regenerate", NULL, parse_switch, &asked.regenerate, "answer the last question again"},
            {"undo", NULL, parse_switch, &asked.undo, "take back the last turn"},
            {"fork", "NAME", parse_text, &asked.fork, "copy the session"},
            {"show", NULL, parse_switch, &asked.show, "print the conversation"},
            {"sessions", NULL, parse_switch, &asked.sessions, "list the sessions"},
            {"temperature", "T", parse_real, &given.engine.temperature,
             "0 is greedy (default 0.7)"},
            {"seed", "N", parse_natural, &given.engine.seed, "for sampling (default random)"},
            {"max-tokens", "N", parse_positive, &given.max_tokens, "in an answer (default 2048)"},
            {"template", "NAME", parse_text, &given.chat_template,
             "a chat template, such as chatml (default the model's)"},
            {"context", "N", parse_positive, &given.engine.context,
             "tokens in the cache (default the model's, up to 8192)"},
            {"threads", "N", parse_positive, &given.engine.threads,
             "to compute with (default all, up to 8)"},
            {"gpu-layers", "N", parse_natural, &given.engine.gpu_layers,
             "on the GPU, if llama.cpp has one (default all)"},
            {"cache-type-k", "TYPE", parse_cache_type, &given.engine.cache_types[0],
             "of keys, such as q8_0 (default f16)"},
            {"cache-type-v", "TYPE", parse_cache_type, &given.engine.cache_types[1],
             "of values (default f16)"},
            {"flash-attention", "MODE", parse_flash, &given.engine.flash_attention,
             "on, off or auto (the default)"},
            {"lora", "FILE", parse_lora, &given.engine, "apply a LoRA adapter; may be repeated"},
            {"lora-scale", "X", parse_lora_scale, &given.engine, "of the --lora before it"},
            {"save-every", "SECONDS", parse_seconds, &given.save_ms,
             "within an answer (default 0.5); 0 saves every token"},
            {"version", NULL, parse_switch, &given.version, "print the version"},
        },
};

bool command_opens_store(const command *chosen)
{
    return chosen == &chat_command;
}

static kvk_status check_values(void)
{
    const engine_settings *settings = &given.engine;
    if (settings->temperature < 0)
        return kvk_fail(KVK_INVALID, "--temperature: must be 0 or more");
    if (settings->context && (settings->context < MIN_CONTEXT || settings->context > MAX_CONTEXT))
        return kvk_fail(KVK_INVALID, "--context: must be from %d to %d", MIN_CONTEXT, MAX_CONTEXT);
    if (settings->threads > MAX_THREADS)
        return kvk_fail(KVK_INVALID, "--threads: must be at most %d", MAX_THREADS);
    if (settings->gpu_layers > KVK_MAX_LAYERS)
        return kvk_fail(KVK_INVALID, "--gpu-layers: must be at most %d", KVK_MAX_LAYERS);
    if (settings->seed >= LLAMA_DEFAULT_SEED)
        return kvk_fail(KVK_INVALID, "--seed: must be below %u", LLAMA_DEFAULT_SEED);
    if (given.system && !text_is_utf8(given.system))
        return kvk_fail(KVK_INVALID, "--system: it is not UTF-8 text");
    if (asked.fork)
        TRY(store_check_names(asked.fork, NULL, NULL));
    return store_check_names(given.session, NULL, NULL);
}

static kvk_status choose_action(const char *message)
{
    const struct {
        action *run;
        bool wanted, needs_model;
    } choices[] = {
        {action_say, message != NULL, true},         {action_continue, asked.resume, true},
        {action_regenerate, asked.regenerate, true}, {action_undo, asked.undo, false},
        {action_fork, asked.fork != NULL, false},    {action_show, asked.show, false},
        {action_sessions, asked.sessions, false},
    };
    given.needs_model = true;
    for (size_t i = 0; i < COUNT(choices); i++) {
        if (!choices[i].wanted)
            continue;
        if (given.action)
            return kvk_fail(KVK_INVALID, "give only one of a message, --continue, --regenerate, "
                                         "--undo, --fork, --show and --sessions");
        given.action = choices[i].run;
        given.needs_model = choices[i].needs_model;
    }
    given.argument = message ? message : asked.fork;
    if (!given.action && !isatty(STDIN_FILENO))
        given.action = action_say;
    if (given.needs_model && !given.engine.model_path)
        return kvk_fail(KVK_INVALID, "expected a MODEL, which is a GGUF file");
    if (!given.action && given.json)
        return kvk_fail(KVK_INVALID, "--json needs a message, or an option such as --show");
    if (given.system && !given.needs_model)
        return kvk_fail(KVK_INVALID, "--system goes with a message, or with the chat itself");
    return KVK_OK;
}

kvk_status options_parse(int argc, char **argv, const options **parsed)
{
    invocation call;
    kvk_status status = arguments_parse(&chat_command, argc, argv, &call);
    given.engine.model_path = call.operands[0];
    const char *message = call.operand_count > 1 ? call.operands[1] : NULL;
    free(call.operands);
    given.open = call.open;
    given.json = call.json;
    given.help = call.help;
    *parsed = &given;
    if (status != KVK_OK || given.help || given.version)
        return status;
    TRY(check_values());
    return choose_action(message);
}

void options_help(void)
{
    output_text(
        "Chat with a GGUF model. Quit or crash, start again, and go on at once.\n\n"
        "Usage: kvkeep-chat MODEL [OPTIONS]           chat at the terminal\n"
        "       kvkeep-chat MODEL MESSAGE [OPTIONS]   one turn; piped text follows MESSAGE\n"
        "       kvkeep-chat --undo | --fork NAME | --show | --sessions [OPTIONS]\n\n"
        "Options:\n");
    flag_list flags = arguments_flags(&chat_command, &(invocation){0});
    table grid = {.columns = "ll", .indent = 2};
    for (const flag *option = flags.at; option < flags.at + flags.count; option++) {
        table_cell(&grid, "--%s %s", option->name, option->value ? option->value : "");
        table_cell(&grid, "%s", option->help);
    }
    table_print(&grid);
    output_text("\nExit status: 0 success, 1 failure, 2 wrong usage.\n");
}
