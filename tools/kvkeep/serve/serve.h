/* The proxy's command. It runs in the companion kvkeep-serve, which is made from tools/serve. */
#ifndef TOOL_SERVE_H
#define TOOL_SERVE_H

#include "common/command.h"
#include "kvkeep/limit.h"

typedef struct serve_settings {
    const char *host, *port, *remote; /* NULL unless they were given */
    limit budget;                     /* KVK_UNSET bytes unless it was given, and 0 for none */
    bool share_keys;
} serve_settings;

extern serve_settings serve_flags;

/* Its target is the text, once that is known to be a port's number. */
kvk_status parse_port(const char *text, void *target);

kvk_status serve_run(const invocation *call);

#endif
