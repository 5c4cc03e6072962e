#include "storage/env/pending.h"

void pending_committed(pending *waiting)
{
    (void)waiting;
}

void pending_free(pending *waiting)
{
    pthread_mutex_destroy(&waiting->mutex);
}
