#include "kvkeep/companion.h"
#include "kvkeep/serve/serve.h"

kvk_status serve_run(const invocation *call)
{
    return companion_run("kvkeep-serve", "libmicrohttpd and libcurl", call);
}
