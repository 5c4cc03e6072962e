#include "common/arguments.h"

#include "common/memory.h"
#include "common/store.h"
#include "common/suggest.h"
#include "common/values.h"

#include <getopt.h>
#include <stdlib.h>

/* What getopt_long() returns for an operand when its option string starts with '-'. */
enum {
    OPERAND = 1
};

flag_list arguments_flags(const command *chosen, invocation *call)
{
    flag_list list = {0};
    for (size_t i = 0; i < MAX_OWN_FLAGS && chosen->flags[i].name; i++)
        list.at[list.count++] = chosen->flags[i];
    if (chosen->access == KVK_CREATE)
        list.at[list.count++] = (flag){"mode", "OCTAL", parse_mode, &call->open.mode,
                                       "permissions of a new store's files (default 600)"};
    if (chosen->access != KVK_INSPECT)
        list.at[list.count++] =
            (flag){"durability", "LEVEL", parse_durability, &call->open.durability,
                   "durable (the default), relaxed or none"};
    if (command_opens_store(chosen)) {
        list.at[list.count++] = (flag){"timeout", "SECONDS", parse_seconds, &call->open.timeout_ms,
                                       "give up after waiting this long for another process"};
        list.at[list.count++] =
            (flag){"allow-network", NULL, parse_switch, &call->open.allow_network,
                   "accept a network file system that one machine uses"};
    }
    list.at[list.count++] = (flag){"json", NULL, parse_switch, &call->json, "print JSON"};
    list.at[list.count++] = (flag){"help", NULL, parse_switch, &call->help, "print this help"};
    return list;
}

/* Abbreviations are refused, because a later flag could change their meaning. */
static const flag *flag_spelled(const flag_list *flags, const char *word)
{
    if (strcmp(word, "-o") == 0)
        word = "--output";
    size_t length = strcspn(word, "=");
    for (size_t i = 0; i < flags->count && strncmp(word, "--", 2) == 0; i++)
        if (strlen(flags->at[i].name) == length - 2 &&
            strncmp(flags->at[i].name, word + 2, length - 2) == 0)
            return &flags->at[i];
    return NULL;
}

static kvk_status unknown_flag(const command *chosen, const flag_list *flags, const char *word)
{
    char *spelled = must(strndup(word, strcspn(word, "=")));
    suggestion guess = {.typed = spelled + strspn(spelled, "-")};
    for (size_t i = 0; i < flags->count; i++)
        suggest_consider(&guess, flags->at[i].name);
    kvk_fail(KVK_INVALID, "%s has no option %s%s", chosen->name, spelled,
             guess.nearest ? "" : "; a name that begins with - goes after --");
    free(spelled);
    return suggest_add(KVK_INVALID, &guess, "--");
}

static kvk_status set_flag(const flag *given, bool well_formed, const char *value)
{
    if (!well_formed && given->value)
        return kvk_fail(KVK_INVALID, "--%s needs a value (%s)", given->name, given->value);
    if (!well_formed)
        return kvk_fail(KVK_INVALID, "--%s takes no value", given->name);
    if (given->parse(value, given->target) != KVK_OK)
        return kvk_fail(KVK_INVALID, "--%s: %s", given->name, kvk_error());
    return KVK_OK;
}

static kvk_status read_words(const command *chosen, int argc, char **argv, invocation *call)
{
    flag_list flags = arguments_flags(chosen, call);
    struct option options[MAX_FLAGS + 1] = {0};
    for (size_t i = 0; i < flags.count; i++) {
        options[i].name = flags.at[i].name;
        options[i].has_arg = flags.at[i].value ? required_argument : no_argument;
    }
    while (optind < argc) {
        const char *word = argv[optind];
        const flag *given = flag_spelled(&flags, word);
        int found = getopt_long(argc, argv, "-:ho:", options, NULL);
        if (found == -1)
            break;
        if (found == OPERAND)
            call->operands[call->operand_count++] = optarg;
        else if (strcmp(word, "-h") == 0)
            call->help = true;
        else
            TRY(given ? set_flag(given, found == 0 || found == 'o', optarg)
                      : unknown_flag(chosen, &flags, word));
    }
    while (optind < argc)
        call->operands[call->operand_count++] = argv[optind++];
    return KVK_OK;
}

static kvk_status check_operands(const command *chosen, const invocation *call)
{
    size_t named = 0;
    for (; named < MAX_OPERAND_NAMES && chosen->operands[named]; named++) {
        const char *name = chosen->operands[named];
        if (named >= call->operand_count && name[0] != '[')
            return kvk_fail(KVK_INVALID, "%s is missing its %.*s", chosen->name,
                            (int)strcspn(name, "."), name);
        if (strstr(name, "..."))
            return KVK_OK;
    }
    if (call->operand_count > named)
        return kvk_fail(KVK_INVALID, "\"%s\" is one argument too many for %s",
                        call->operands[named], chosen->name);
    return KVK_OK;
}

kvk_status arguments_parse(const command *chosen, int argc, char **argv, invocation *call)
{
    *call = (invocation){
        .operands = must(calloc((size_t)argc, sizeof *call->operands)),
        .words = argv,
        .open = kvk_open_options_init(),
    };
    call->open.access = chosen->access;
    call->open.waiting = store_waiting();
    TRY(read_words(chosen, argc, argv, call));
    return call->help ? KVK_OK : check_operands(chosen, call);
}
