#include "common/command.h"
#include "common/dropped.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"
#include "home.h"
#include "input.h"
#include "options.h"
#include "screen.h"
#include "sharing.h"
#include "terminal.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    EXIT_USAGE = 2
};

static int wrong_usage(void)
{
    screen_failure();
    fputs("Try 'kvkeep-chat --help'.\n", stderr);
    return EXIT_USAGE;
}

static int finish(kvk_status status)
{
    if (status != KVK_OK && !output_reader_left())
        screen_failure();
    return status == KVK_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Before the store is touched, so that a model that cannot chat leaves nothing behind. */
static kvk_status load_model(const options *given, engine *model)
{
    static const llama_chat_message sample = {"user", "Hello"};
    kvk_llama_prompt *prompt = NULL;
    TRY(engine_load(model, &given->engine));
    kvk_status status =
        kvk_llama_render(model->model, given->chat_template, &sample, 1, true, &prompt);
    kvk_llama_prompt_free(prompt);
    return status == KVK_OK ? status : kvk_fail(status, "%s (--template)", kvk_error());
}

static kvk_status open_store(const options *given, kvk_store **store)
{
    kvk_open_options open = given->open;
    if (!given->store)
        return home_open(&open, store);
    bool fetches = given->remote && given->action != action_sessions;
    if (fetches)
        open.access = KVK_CREATE;
    else if (given->action == action_show || given->action == action_sessions)
        open.access = KVK_INSPECT;
    else if (!given->needs_model)
        open.access = KVK_WRITE;
    return kvk_open(given->store, &open, store);
}

static kvk_status converse(const options *given, const char *argument, chat *talk)
{
    if (given->remote)
        TRY(sharing_open(given->remote));
    if (talk->engine)
        TRY(load_model(given, talk->engine));
    TRY(open_store(given, &talk->store));
    if (talk->engine)
        TRY(engine_attach(talk->engine, &given->engine, talk->store));
    if (given->action != action_sessions) {
        sharing_fetch(talk, given->session);
        TRY(chat_read(talk, given->session));
    }
    if (given->system) {
        char *system = input_tidy(given->system);
        transcript_set_system(&talk->said, system);
        free(system);
    }
    input_catch_interrupts();
    if (!given->action)
        return terminal_run(talk);
    return given->action(talk, argument, given->json ? AS_JSON : AS_TEXT);
}

static int run(const options *given, const char *argument)
{
    engine model = {0};
    chat talk = {
        .engine = given->needs_model ? &model : NULL,
        .chat_template = given->chat_template,
        .max_tokens = given->max_tokens,
        .save_ms = given->save_ms,
    };
    int code = finish(converse(given, argument, &talk));
    json_decref(dropped_report());
    sharing_close();
    chat_close(&talk);
    engine_close(&model);
    kvk_close(talk.store);
    return code;
}

static int run_message(const options *given)
{
    char *message = NULL;
    if (input_message(given->argument, &message) != KVK_OK)
        return finish(KVK_INVALID);
    if (!*message)
        kvk_fail(KVK_INVALID, "the message is empty");
    int code = *message ? run(given, message) : wrong_usage();
    free(message);
    return code;
}

int main(int argc, char **argv)
{
    if (!output_occupy_descriptors())
        return EXIT_FAILURE;
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    memory_init();
    text_init();

    const options *given = NULL;
    if (options_parse(argc, argv, &given) != KVK_OK)
        return wrong_usage();
    if (given->help)
        options_help();
    else if (given->version)
        output_format("kvkeep-chat %s\n", kvk_version());
    else
        return given->action == action_say ? run_message(given) : run(given, given->argument);
    return finish(output_flush());
}
