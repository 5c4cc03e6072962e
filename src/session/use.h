/* Recording that a session was changed or used. */
#ifndef KVK_SESSION_USE_H
#define KVK_SESSION_USE_H

#include "storage/index/header.h"

/* Writes a session's header with a new revision, or only as used just now. */
kvk_status session_touch(txn *in, stored_session *changed);
kvk_status session_use(txn *in, stored_session *used);

#endif
