/* Comparing two models by what they compute. */
#ifndef KVK_CORE_PROBE_H
#define KVK_CORE_PROBE_H

#include "kvkeep.h"

/* KVK_WRONG_MODEL unless two probes' texts are within the larger of their tolerances. */
kvk_status probes_compare(const char *held, const char *given);

#endif
