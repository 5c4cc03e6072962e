/* Copying an update, with all that it points to, into one piece of memory. */
#ifndef KVK_SESSION_WRITE_CAPTURE_H
#define KVK_SESSION_WRITE_CAPTURE_H

#include "core/error.h"

#define CAPTURE_ALIGNMENT 64

/* For an update that has passed update_check() and has a layout. It checks the buffers against
 * that. The size is a multiple of CAPTURE_ALIGNMENT, or SIZE_MAX for one that no memory holds. */
kvk_status capture_measure(const kvk_update *update, size_t *size);

/* `room` is so aligned, and has the measured size. The copy lies at its start. */
void capture_copy(const kvk_update *update, void *room);

#endif
