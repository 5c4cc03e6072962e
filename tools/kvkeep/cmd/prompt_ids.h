/* A prompt's token ids, from the JSON that tokenizers give. */
#ifndef TOOL_CMD_PROMPT_IDS_H
#define TOOL_CMD_PROMPT_IDS_H

#include <kvkeep.h>

typedef struct id_list {
    int32_t *at;
    size_t count;
} id_list;

/* NULL and "-" are standard input. Free ids->at, also after a failure. */
kvk_status ids_read(const char *path, id_list *ids);

#endif
