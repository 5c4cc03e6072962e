/* Turns a command line into an invocation, by the command's own tables. */
#ifndef TOOL_COMMON_ARGUMENTS_H
#define TOOL_COMMON_ARGUMENTS_H

#include "common/command.h"

enum {
    MAX_FLAGS = MAX_OWN_FLAGS + 6
};

typedef struct flag_list {
    size_t count;
    flag at[MAX_FLAGS];
} flag_list;

/* A command's own flags, then the shared ones that it takes, which set `call`. */
flag_list arguments_flags(const command *chosen, invocation *call);

/* argv[0] is the command's name. Free call->operands, also after a failure. */
kvk_status arguments_parse(const command *chosen, int argc, char **argv, invocation *call);

#endif
