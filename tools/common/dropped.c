#include "common/dropped.h"

#include "common/human.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>

/* They wait here because a progress bar may still be on the screen. */
static json_t *names, *messages;

static void note(void *context, const char *session, uint64_t bytes)
{
    (void)context;
    if (!names) {
        names = json_array();
        messages = json_array();
    }
    char *message = formatted("dropped session \"%s\" (%s) to keep the disk's margin or the budget",
                              session, human_size(bytes).text);
    json_array_append_new(messages, text_json(message));
    json_array_append_new(names, text_json(session));
    free(message);
}

kvk_drops dropped_collector(void)
{
    return (kvk_drops){.report = note};
}

json_t *dropped_report(void)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        output_message(json_string_value(json_array_get(messages, i)));
    json_decref(messages);
    json_t *reported = names ? names : json_array();
    names = messages = NULL;
    return reported;
}
