#include "kvkeep/verify/verify.h"
#include "common/human.h"
#include "common/output.h"
#include "common/values.h"
#include "kvkeep/crash.h"
#include "kvkeep/verify/findings.h"

static struct {
    bool finite;
    bool repair;
    const char *into;
} flags;

static int64_t size_of(const json_t *list)
{
    return (int64_t)json_array_size(list);
}

static json_t *verdict_json(const verdict *found, bool ok)
{
    json_t *result = json_pack("{sb sO}", "ok", ok, "problems", found->problems);
    if (flags.into)
        json_object_update_new(result, json_pack("{sO sO sO}", "copied", found->copied, "lost",
                                                 found->lost, "not_found", found->not_found));
    else if (flags.repair)
        json_object_update_new(result, json_pack("{sO sO}", "repaired", found->repaired,
                                                 "remaining", found->remaining));
    return result;
}

/* The result of work that stopped for `reason`, which is then one more problem. */
static json_t *unfinished_json(const verdict *found, const char *reason)
{
    verdict so_far = *found;
    so_far.problems = so_far.remaining = json_copy(found->problems);
    findings_add(so_far.problems, NULL, reason);
    json_t *result = verdict_json(&so_far, false);
    json_decref(so_far.problems);
    return result;
}

static void prepare_for_crash(const invocation *call, const verdict *found)
{
    if (call->json)
        crash_set_result(unfinished_json(found, crash_description()));
}

static void print_text(const verdict *found)
{
    if (size_of(found->problems) == 0)
        output_text("ok: no problems found\n");
    findings_print(found->problems, "");
    findings_print(found->repaired, "repaired: ");
    findings_print(found->remaining, "remains: ");
    for (size_t i = 0; i < json_array_size(found->copied); i++) {
        output_text("copied: session \"");
        output_escaped(json_string_value(json_array_get(found->copied, i)));
        output_text("\"\n");
    }
    findings_print(found->lost, "lost: ");
    findings_print(found->not_found, "not found: ");
}

static kvk_status sum_up(const char *store, const verdict *found)
{
    kvk_fail(KVK_DAMAGED, "found %s in %s", human_count(size_of(found->problems), "problem").text,
             store);
    if (flags.into)
        return kvk_fail(KVK_DAMAGED, "%s; copied %s into %s, and lost %lld", kvk_error(),
                        human_count(size_of(found->copied), "session").text, flags.into,
                        (long long)size_of(found->lost));
    if (flags.finite && !found->damaged)
        return kvk_fail(KVK_DAMAGED, "%s; 'kvkeep stats' shows the way back to before a NaN",
                        kvk_error());
    if (!flags.repair)
        return kvk_fail(KVK_DAMAGED, "%s; --repair keeps what is sound", kvk_error());
    if (size_of(found->remaining) == 0)
        return kvk_fail(KVK_DAMAGED, "%s; after the repair none remains", kvk_error());
    return kvk_fail(KVK_DAMAGED,
                    "%s, which cannot be repaired in place; 'kvkeep verify %s --repair --into "
                    "NEW' copies the sound sessions into a new store",
                    kvk_error(), store);
}

static kvk_status report(const invocation *call, const verdict *found, kvk_status status)
{
    /* What was changed before a failure must still be told. */
    bool changed = size_of(found->repaired) > 0 || size_of(found->copied) > 0;
    if (status != KVK_OK && !changed)
        return status;
    bool ok = size_of(found->problems) == 0 && size_of(found->lost) == 0;
    if (!call->json)
        print_text(found);
    else
        output_json(status == KVK_OK ? verdict_json(found, ok)
                                     : unfinished_json(found, kvk_error()));
    if (status != KVK_OK)
        return kvk_fail(status, "%s; the repair is incomplete", kvk_error());
    return ok ? KVK_OK : sum_up(call->operands[0], found);
}

static kvk_status verify_in_place(const invocation *call, verdict *found)
{
    TRY(findings_collect(call, call->operands + 1, call->operand_count - 1, found->problems));
    prepare_for_crash(call, found);
    found->damaged = size_of(found->problems) > 0;
    if (flags.finite)
        return verify_finite(call, found->problems);
    return flags.repair ? verify_repair(call, found) : KVK_OK;
}

/* The whole store is verified, because only then are LMDB's pages checked before they are used. */
static kvk_status verify_and_salvage(const invocation *call, const verdict *found)
{
    TRY(verify_check_new(flags.into));
    kvk_status status = findings_collect(call, NULL, 0, found->problems);
    /* Damage can make a store look like something else. If it is, the salvage fails too. */
    if (status == KVK_NOT_A_STORE)
        findings_add(found->problems, NULL, kvk_error());
    else
        TRY(status);
    prepare_for_crash(call, found);
    return verify_salvage(call, flags.into, found);
}

static kvk_status run(const invocation *call)
{
    verdict found = {0};
    json_t **lists[] = {&found.problems, &found.repaired, &found.remaining,
                        &found.copied,   &found.lost,     &found.not_found};
    for (size_t i = 0; i < COUNT(lists); i++)
        *lists[i] = json_array();
    prepare_for_crash(call, &found);
    kvk_status status =
        flags.into ? verify_and_salvage(call, &found) : verify_in_place(call, &found);
    crash_set_result(NULL);
    status = report(call, &found, status);
    for (size_t i = 0; i < COUNT(lists); i++)
        json_decref(*lists[i]);
    return status;
}

static kvk_status check(const invocation *call)
{
    (void)call;
    if (flags.into && !flags.repair)
        return kvk_fail(KVK_INVALID, "--into goes with --repair");
    if (flags.finite && flags.repair)
        return kvk_fail(KVK_INVALID, "--repair does not remove a NaN; use --finite by itself");
    return KVK_OK;
}

const command verify_command = {
    .name = "verify",
    .operands = {"STORE", "[SESSION...]"},
    .summary = "Check every checksum and every invariant",
    .details = "Checks the whole store, or only the named sessions. Prints a line for each\n"
               "problem, and exits with 1 if there is one, even if it was repaired.",
    .example = "kvkeep verify cache",
    .access = KVK_INSPECT,
    .changes_if = &flags.repair,
    .flags =
        {
            {"finite", NULL, parse_switch, &flags.finite, "also fail on NaN and infinity"},
            {"repair", NULL, parse_switch, &flags.repair,
             "rewind damaged sessions to their newest sound position"},
            {"into", "NEW", parse_text, &flags.into,
             "with --repair: copy the sound ones to a new store instead"},
        },
    .check = check,
    .run = run,
};
