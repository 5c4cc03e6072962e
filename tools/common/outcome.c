#include "common/outcome.h"

#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>

kvk_status outcome_tell(kvk_status status)
{
    const char *wanted = getenv("KVKEEP_JSON_ERRORS");
    if (status == KVK_OK || !wanted || strcmp(wanted, "1") != 0)
        return status;
    json_t *failure =
        json_pack("{ss so}", "status", kvk_status_name(status), "message", text_json(kvk_error()));
    json_dumpf(failure, stderr, JSON_ENSURE_ASCII);
    fputc('\n', stderr);
    json_decref(failure);
    return status;
}
