#include "common/arguments.h"
#include "common/dropped.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"
#include "kvkeep/crash.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    EXIT_USAGE = 2
};

static int wrong_usage(const command *chosen)
{
    output_message(kvk_error());
    fprintf(stderr, "Try 'kvkeep %s%s--help'.\n", chosen ? chosen->name : "", chosen ? " " : "");
    return EXIT_USAGE;
}

/* A command that fails may still have results, as verify does. */
static int finish(kvk_status status, bool changes_store)
{
    char *cause = status == KVK_OK ? NULL : must(strdup(kvk_error()));
    /* Room may have been made for a change that then failed. */
    json_decref(dropped_report());
    bool written = output_flush() == KVK_OK;
    /* `kvkeep dump | head` needs no remark. */
    bool silent = output_reader_left() && !changes_store;
    if (!cause && !written && changes_store)
        kvk_fail(KVK_IO, "%s; the change itself was made", kvk_error());
    if ((cause || !written) && !silent)
        output_message(cause ? cause : kvk_error());
    free(cause);
    return status == KVK_OK && written ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int dispatch(const command *chosen, const invocation *call)
{
    if (call->help) {
        help_print(chosen, call->json);
        return finish(KVK_OK, false);
    }
    if (chosen->check && chosen->check(call) != KVK_OK)
        return wrong_usage(chosen);
    bool changes_store = chosen->changes_if ? *chosen->changes_if : chosen->access != KVK_INSPECT;
    if (command_opens_store(chosen))
        crash_guard(call->operands[0], changes_store);
    return finish(chosen->run(call), changes_store);
}

static kvk_status print_version(const invocation *call)
{
    if (call->json)
        output_json(
            json_pack("{ss si}", "version", kvk_version(), "format_version", KVK_FORMAT_VERSION));
    else
        output_format("kvkeep %s\n", kvk_version());
    return KVK_OK;
}

static const command version_command = {
    .name = "--version",
    .summary = "Print the version",
    .details = "With --json, also the newest store format that it reads.",
    .example = "kvkeep --version",
    .access = KVK_INSPECT,
    .run = print_version,
};

static kvk_status choose(const char *word, const command **chosen)
{
    if (!word)
        return kvk_fail(KVK_INVALID, "expected a command");
    if (strcmp(word, "--version") == 0) {
        *chosen = &version_command;
        return KVK_OK;
    }
    bool wants_help = strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
    return command_find(wants_help ? "help" : word, chosen);
}

int main(int argc, char **argv)
{
    if (!output_occupy_descriptors())
        return EXIT_FAILURE;
    /* Both become errors of the write that caused them. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    memory_init();
    text_init();

    const command *chosen = NULL;
    if (choose(argc > 1 ? argv[1] : NULL, &chosen) != KVK_OK || !chosen)
        return wrong_usage(NULL);
    invocation call;
    int code = arguments_parse(chosen, argc - 1, argv + 1, &call) == KVK_OK
                   ? dispatch(chosen, &call)
                   : wrong_usage(chosen);
    free(call.operands);
    return code;
}
