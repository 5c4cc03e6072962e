/* Whether a file extends a session. */
#ifndef KVF_OVERLAP_H
#define KVF_OVERLAP_H

#include "formats/file.h"

/* Compares all that both hold. They have the same layout. KVK_CONFLICT says why
 * the file does not extend the session. */
kvk_status kvf_check_extends(kvk_file *file, const kvk_session *session, progress_meter *meter);

#endif
