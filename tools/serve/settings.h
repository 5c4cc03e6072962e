/* What the proxy takes from llama-server's own command line and environment. */
#ifndef SERVE_SETTINGS_H
#define SERVE_SETTINGS_H

#include "base/failure.h"

/* An option's value as the server reads it: the last one given, or else the variable's, or else
 * that in a config.ini, or NULL. `alias` and `variable` may be NULL. */
const char *server_option(char *const *arguments, const char *name, const char *alias,
                          const char *variable);

typedef struct server_settings {
    const char *hosts; /* with commas between them */
    const char *port;
    const char *tls_key, *tls_certificate; /* files: both or neither */
    const char *prefix;                    /* of every route; may be empty */
    const char *origins;                   /* that a browser's requests may come from */
    const char *key;                       /* one of its API keys, or NULL if it has none */
    bool has_open_tools;                   /* whoever reaches it can run commands */
} server_settings;

/* The result lasts as long as the process. */
kvk_status settings_read(char *const *arguments, const server_settings **settings);

/* The server's command line, for free(): with `added` in place of the options that the proxy takes
 * over, and then `more`. */
const char **settings_command_line(char *const *arguments, const char *const *added,
                                   const char *const *more);

/* Removes the variables of those options from the environment. */
void settings_clear_environment(void);

#endif
