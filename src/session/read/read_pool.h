/* Running a read on threads, with the disk asked ahead of them. */
#ifndef KVK_SESSION_READ_READ_POOL_H
#define KVK_SESSION_READ_READ_POOL_H

#include "session/read/copy_out.h"

/* With `arrivals`, each pass is one layer, and the calling thread reports them and copies nothing.
 */
kvk_status read_pool_run(const copy_out *job, const kvk_read_options *options,
                         const kvk_arrivals *arrivals);

#endif
