#include "serve/turn/turn.h"

const char *const *turn_server_arguments(char *const *arguments)
{
    (void)arguments;
    static const char *const needed[] = {"--cache-ram", "0", "--ctx-checkpoints", "0", NULL};
    return needed;
}

void turns_start(const turn_options *options)
{
    (void)options;
}

void turns_stop(void)
{
}

turn *turn_begin(const turn_request *request, const char **body, size_t *size)
{
    (void)request;
    *body = NULL;
    *size = 0;
    return NULL;
}

void turn_watch(turn *current, const char *bytes, size_t size)
{
    (void)current, (void)bytes, (void)size;
}

void turn_end(turn *current, long status, bool complete)
{
    (void)current, (void)status, (void)complete;
}
