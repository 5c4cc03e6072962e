/* dump --follow: the rows held now, and then those that others append. */
#ifndef TOOL_DUMP_FOLLOW_H
#define TOOL_DUMP_FOLLOW_H

#include "kvkeep/dump/print.h"

/* Prints the lines of `wanted`, and returns at its end. Ctrl-C exits with success. */
kvk_status dump_follow(dump *job, kvk_range wanted);

#endif
