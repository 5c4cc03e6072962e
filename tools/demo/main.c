/* The inference engine's part in run.sh, played with a captured cache. */
#include "demo.h"

#include <stdio.h>
#include <stdlib.h>

static bool parse_count(const char *text, int64_t *count)
{
    char *end;
    *count = strtoll(text, &end, 10);
    return end != text && *end == '\0' && *count >= 0;
}

int main(int argc, char **argv)
{
    capture cache;
    demo_setup demo = {.cache = &cache};
    if (argc != 7 || (strcmp(argv[1], "stream") != 0 && strcmp(argv[1], "compare") != 0) ||
        !parse_count(argv[5], &demo.window) || !parse_count(argv[6], &demo.sinks)) {
        fputs("usage: kvkeep-demo stream|compare CAPTURE STORE SESSION WINDOW SINKS\n", stderr);
        return 2;
    }
    bool streaming = strcmp(argv[1], "stream") == 0;
    demo.session = argv[4];
    kvk_open_options options = kvk_open_options_init();
    options.access = streaming ? KVK_CREATE : KVK_INSPECT;

    kvk_status status = capture_load(argv[2], &cache);
    if (status == KVK_OK)
        status = kvk_open(argv[3], &options, &demo.store);
    if (status == KVK_OK)
        status = streaming ? demo_stream(&demo) : demo_compare(&demo);
    if (status != KVK_OK)
        fprintf(stderr, "kvkeep-demo: %s\n", kvk_error());
    kvk_close(demo.store);
    capture_free(&cache);
    return status == KVK_OK ? 0 : 1;
}
