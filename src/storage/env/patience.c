#include "storage/env/patience.h"

#include "base/ranges.h"
#include "storage/platform.h"

#define TRY_MS 100
/* Those who arrive so close together are equals, which spares quick commits a hand-over each. */
#define TIE_MS 4

/* False if no time is left. */
static bool begin_try(patience *wait)
{
    int64_t timeout = wait->options->timeout_ms, now = platform_now();
    int64_t left = timeout < 0 ? TRY_MS : timeout - (now - wait->began);
    wait->until = now + min64(left, TRY_MS);
    wait->ran_out = false;
    return left > 0;
}

int64_t patience_arrival(void)
{
    return platform_date() / TIE_MS * TIE_MS;
}

void patience_begin(patience *wait)
{
    if (wait->begun)
        return;
    wait->begun = true;
    wait->began = platform_now();
    wait->arrival = patience_arrival();
    begin_try(wait);
}

bool patience_ran_out(patience *wait)
{
    patience_begin(wait);
    return wait->ran_out = platform_now() >= wait->until;
}

int64_t patience_waited_ms(const patience *wait)
{
    return wait->begun ? platform_now() - wait->began : 0;
}

bool patience_again(patience *wait, kvk_status *status)
{
    if (*status != KVK_BUSY || !wait->ran_out || !begin_try(wait))
        return false;
    const kvk_waiting *told = &wait->options->waiting;
    if (!told->report)
        return true;
    error_message cause;
    error_save(&cause);
    /* The advice is for one who has given up. */
    char *advice = strrchr(cause.text, ';');
    if (advice)
        *advice = '\0';
    if (told->report(told->context, cause.text, patience_waited_ms(wait)))
        return true;
    *status = FAIL(KVK_CANCELLED, "cancelled while %s; nothing was changed", cause.text);
    return false;
}
