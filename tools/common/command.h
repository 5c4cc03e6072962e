/* What a command is. To add one, define it under kvkeep/cmd and list it in commands.c. */
#ifndef TOOL_COMMON_COMMAND_H
#define TOOL_COMMON_COMMAND_H

#include "base/failure.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
    MAX_OPERAND_NAMES = 4,
    MAX_OWN_FLAGS = 24
};

typedef struct flag {
    const char *name;
    const char *value; /* its name in the help, or NULL for a switch */
    kvk_status (*parse)(const char *text, void *target);
    void *target;
    const char *help;
} flag;

/* A command line that has been parsed. */
typedef struct invocation {
    const char **operands; /* ends with NULL; the first is the store */
    size_t operand_count;
    char **words; /* as they were typed, from the command's name on; ends with NULL */
    bool json;
    bool help;
    kvk_open_options open;
} invocation;

typedef struct command {
    const char *name;
    const char *operands[MAX_OPERAND_NAMES]; /* "[X]" is optional and "X..." repeats */
    const char *summary;
    const char *details;
    const char *example;
    kvk_access access;      /* also decides which of the shared flags it takes */
    const bool *changes_if; /* optional: whether it writes, if `access` does not tell */
    flag flags[MAX_OWN_FLAGS];
    kvk_status (*check)(const invocation *call); /* optional; a failure is wrong usage */
    kvk_status (*run)(const invocation *call);
} command;

extern const command append_command, backup_command, budget_command, checkpoint_command,
    checkpoints_command, compact_command, convert_command, diff_command, dump_command,
    export_command, fork_command, gc_command, help_command, import_command, ls_command,
    match_command, pin_command, rename_command, report_command, rm_command, serve_command,
    show_command, stats_command, trim_command, unpin_command, verify_command;

extern const command pull_command, push_command, remote_gc_command, remote_ls_command,
    remote_rm_command;

/* In the order of the help; ends with NULL. */
extern const command *const commands[];

/* A failure suggests the nearest name. */
kvk_status command_find(const char *name, const command **found);

bool command_opens_store(const command *chosen);

void help_print(const command *topic, bool json);

#endif
