/* The command line. */
#ifndef CHAT_OPTIONS_H
#define CHAT_OPTIONS_H

#include "actions.h"

typedef struct options {
    engine_settings engine;
    kvk_open_options open;
    const char *store; /* NULL: the default */
    const char *remote, *session, *system, *chat_template;
    int64_t max_tokens, save_ms;
    bool json, help, version;
    action *action;       /* NULL: chat at the terminal */
    const char *argument; /* NULL for action_say: it is on standard input */
    bool needs_model;
} options;

/* A failure is wrong usage. */
kvk_status options_parse(int argc, char **argv, const options **parsed);

/* For output_flush(). */
void options_help(void);

#endif
