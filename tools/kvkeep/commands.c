#include "common/command.h"
#include "common/suggest.h"

const command *const commands[] = {
    &append_command, &dump_command,  &trim_command,       &verify_command,      &ls_command,
    &show_command,   &rm_command,    &rename_command,     &import_command,      &export_command,
    &fork_command,   &match_command, &checkpoint_command, &checkpoints_command, &budget_command,
    &pin_command,    &unpin_command, &gc_command,         &compact_command,     &backup_command,
    &stats_command,  &diff_command,  &convert_command,    &report_command,      &serve_command,
    &push_command,   &pull_command,  &remote_ls_command,  &remote_rm_command,   &remote_gc_command,
    &help_command,   NULL,
};

/* Other tools' words for the same things, which no edit distance would find. */
static const kvk_field synonyms[] = {
    {"list", "ls"},        {"delete", "rm"},    {"remove", "rm"},         {"mv", "rename"},
    {"info", "show"},      {"check", "verify"}, {"version", "--version"}, {"rewind", "trim"},
    {"cat", "dump"},       {"cp", "fork"},      {"copy", "fork"},         {"prune", "gc"},
    {"vacuum", "compact"}, {"quota", "budget"}, {"compare", "diff"},      {"quantize", "convert"},
};

bool command_opens_store(const command *chosen)
{
    return chosen->operands[0] && strcmp(chosen->operands[0], "STORE") == 0;
}

kvk_status command_find(const char *name, const command **found)
{
    suggestion guess = {.typed = name};
    for (size_t i = 0; commands[i]; i++) {
        if (strcmp(commands[i]->name, name) == 0) {
            *found = commands[i];
            return KVK_OK;
        }
        suggest_consider(&guess, commands[i]->name);
    }
    for (size_t i = 0; i < COUNT(synonyms); i++)
        if (strcmp(synonyms[i].key, name) == 0)
            guess.nearest = synonyms[i].value;
    if (name[0] == '-')
        return kvk_fail(KVK_INVALID, "expected a command before %s", name);
    kvk_fail(KVK_INVALID, "there is no command \"%s\"", name);
    return suggest_add(KVK_INVALID, &guess, "");
}
