/* The data of a report, and the page around it. */
#ifndef TOOL_REPORT_PAGE_H
#define TOOL_REPORT_PAGE_H

#include "common/token_text.h"

/* Both set "damage" in `page` to a message, if they drew damage instead of failing on it.
 * `words` may be NULL. */
kvk_status page_add_store(json_t *page, kvk_snapshot *snapshot);
kvk_status page_add_session(json_t *page, kvk_snapshot *snapshot, const char *name,
                            const vocabulary *words);

/* The whole document, to be freed. */
char *page_render(const json_t *page, size_t *size);

#endif
