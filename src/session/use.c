#include "session/use.h"

#include "storage/platform.h"

static void note_use(txn *in, header_fields *header)
{
    header->used = txn_new_revision(in);
    header->used_ms = platform_date();
}

kvk_status session_use(txn *in, stored_session *used)
{
    note_use(in, &used->header);
    return header_put(in, used);
}

kvk_status session_touch(txn *in, stored_session *changed)
{
    header_fields *header = &changed->header;
    note_use(in, header);
    assert(header->used > in->first_revision);
    header->revision = header->used;
    header->changed_ms = header->used_ms;
    if (header->epoch == 0)
        header->epoch = header->revision;
    if (header->created_ms == 0)
        header->created_ms = header->changed_ms;
    return header_put(in, changed);
}
