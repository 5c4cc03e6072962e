#include "kvkeep_remote.h"

const char *kvk_outcome_name(kvk_outcome outcome)
{
    static const char *const names[] = {"up_to_date",    "transferred", "local_ahead",
                                        "not_on_remote", "diverged",    "remote_failed"};
    return (size_t)outcome < sizeof names / sizeof *names ? names[outcome] : "unknown";
}
