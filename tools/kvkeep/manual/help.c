#include "common/arguments.h"
#include "common/human.h"
#include "common/output.h"
#include "common/table.h"
#include "common/values.h"
#include "kvkeep/embedded.h"
#include "kvkeep/manual/manual.h"

static struct {
    bool manual;
    const unsigned char *completion;
} wanted;

static kvk_status parse_shell(const char *text, void *target)
{
    bool bash = strcmp(text, "bash") == 0;
    if (!bash && strcmp(text, "zsh") != 0)
        return kvk_fail(KVK_INVALID, "give bash or zsh, not \"%s\"", text);
    *(const unsigned char **)target = bash ? embedded_bash : embedded_zsh;
    return KVK_OK;
}

static phrase usage(const command *topic)
{
    phrase words = {""};
    phrase_add(&words, "kvkeep %s", topic->name);
    for (size_t i = 0; i < MAX_OPERAND_NAMES && topic->operands[i]; i++)
        phrase_add(&words, "%s %s", manual_before(topic->operands[i]), topic->operands[i]);
    if (!strstr(words.text, "[OPTIONS]"))
        phrase_add(&words, " [OPTIONS]");
    return words;
}

static json_t *describe(const command *topic)
{
    invocation unused = {0};
    flag_list flags = arguments_flags(topic, &unused);
    json_t *options = json_array();
    for (size_t i = 0; i < flags.count; i++)
        json_array_append_new(options, json_pack("{ss ss? ss}", "name", flags.at[i].name, "value",
                                                 flags.at[i].value, "help", flags.at[i].help));
    return json_pack("{ss ss ss so ss}", "name", topic->name, "summary", topic->summary, "usage",
                     usage(topic).text, "options", options, "example", topic->example);
}

static void print_options(const command *topic)
{
    invocation unused = {0};
    flag_list flags = arguments_flags(topic, &unused);
    table grid = {.columns = "ll", .indent = 2};
    for (size_t i = 0; i < flags.count; i++) {
        const flag *option = &flags.at[i];
        table_cell(&grid, "--%s %s", option->name, option->value ? option->value : "");
        table_cell(&grid, "%s", option->help);
    }
    table_print(&grid);
}

void help_print(const command *topic, bool json)
{
    if (json) {
        output_json(describe(topic));
        return;
    }
    output_format("%s.\n\nUsage: %s\n\n%s\n\nOptions:\n", topic->summary, usage(topic).text,
                  topic->details);
    print_options(topic);
    output_format("\nExample:\n  %s\n", topic->example);
}

static void print_overview_json(void)
{
    json_t *all = json_array();
    for (size_t i = 0; commands[i]; i++)
        json_array_append_new(all, describe(commands[i]));
    output_json(all);
}

static void print_overview(void)
{
    output_text("kvkeep keeps the KV caches of language models in a durable store.\n\n"
                "Usage: kvkeep COMMAND STORE ... [OPTIONS]\n"
                "       kvkeep --version\n\n"
                "A store is a directory. A session is one conversation's cache, under a name.\n\n"
                "Commands:\n");
    table grid = {.columns = "ll", .indent = 2};
    for (size_t i = 0; commands[i]; i++)
        table_row(&grid, (const char *[]){commands[i]->name, commands[i]->summary});
    table_print(&grid);
    output_format("\nEvery command takes --json and --help.\n"
                  "Exit status: 0 success, 1 failure or damage found, 2 wrong usage.\n\n"
                  "Example:\n  %s\n  kvkeep dump cache chat\n",
                  append_command.example);
}

static kvk_status check(const invocation *call)
{
    int texts = wanted.manual + (wanted.completion != NULL);
    if (texts > 1 || (texts && (call->operands[0] || call->json)))
        return kvk_fail(KVK_INVALID, "--manual and --completion each go alone");
    const command *topic = NULL;
    return call->operands[0] ? command_find(call->operands[0], &topic) : KVK_OK;
}

static kvk_status run(const invocation *call)
{
    if (call->operands[0]) {
        const command *topic = NULL;
        TRY(command_find(call->operands[0], &topic));
        help_print(topic, call->json);
    } else if (wanted.manual) {
        manual_print();
    } else if (wanted.completion) {
        completion_print(wanted.completion);
    } else if (call->json) {
        print_overview_json();
    } else {
        print_overview();
    }
    return KVK_OK;
}

const command help_command = {
    .name = "help",
    .operands = {"[COMMAND]"},
    .summary = "Explain a command",
    .details = "Without COMMAND, lists them all.",
    .example = "kvkeep help append",
    .access = KVK_INSPECT,
    .flags =
        {
            {"manual", NULL, parse_switch, &wanted.manual, "print the manual page, in roff"},
            {"completion", "bash|zsh", parse_shell, &wanted.completion,
             "print the completion script for a shell"},
        },
    .check = check,
    .run = run,
};
