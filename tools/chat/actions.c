#include "actions.h"

#include "answer.h"
#include "common/command.h"
#include "common/dropped.h"
#include "common/human.h"
#include "common/output.h"
#include "common/text.h"
#include "screen.h"
#include "sharing.h"

#include <stdlib.h>

static json_t *answer_json(const chat *talk, const answer_report *report)
{
    const char *text = transcript_text(&talk->said, transcript_count(&talk->said) - 1);
    return json_pack("{ss ss ss sI sI sI sI sf}", "session", talk->name, "answer", text, "ending",
                     report->ending, "reused_tokens", (json_int_t)report->reused, "computed_tokens",
                     (json_int_t)report->computed, "recalled_tokens", (json_int_t)report->recalled,
                     "generated_tokens", (json_int_t)report->generated, "resume_seconds",
                     talk->resumed.seconds);
}

static void note_ending(const chat *talk, const char *ending)
{
    if (strcmp(ending, "max_tokens") == 0)
        screen_note("Stopped after %s (--max-tokens).",
                    human_count(talk->max_tokens, "token").text);
    else if (strcmp(ending, "interrupted") == 0)
        screen_note("Stopped.");
    else if (strcmp(ending, "other_model") == 0)
        screen_note("Another model began this answer, so it stays as it was cut off.");
}

static kvk_status answer(chat *talk, manner as, bool tell_resumed)
{
    listener to = {tell_resumed ? screen_resumed : NULL, as == AS_JSON ? NULL : screen_text};
    answer_report report;
    TRY(answer_write(talk, to, &report));
    TRY(screen_end_line());
    if (as == AS_JSON)
        output_json(answer_json(talk, &report));
    else
        note_ending(talk, report.ending);
    sharing_push(talk);
    json_decref(dropped_report());
    return output_flush();
}

static kvk_status need_question(const chat *talk)
{
    if (transcript_count(&talk->said) == 0)
        return kvk_fail(KVK_NOT_FOUND, "nothing has been said in session \"%s\" yet", talk->name);
    return KVK_OK;
}

/* The index of the last question. */
static size_t last_turn(const chat *talk)
{
    return (transcript_count(&talk->said) - 1) / 2 * 2;
}

kvk_status action_pick_up(chat *talk)
{
    return answer(talk, AT_TERMINAL, true);
}

kvk_status action_say(chat *talk, const char *argument, manner as)
{
    if (!text_is_utf8(argument))
        return kvk_fail(KVK_INVALID, "the message is not UTF-8 text");
    if (transcript_awaits_answer(&talk->said)) {
        answer_report report;
        screen_note("Finishing the answer that was cut off first.");
        TRY(answer_write(talk, (listener){.text = as == AT_TERMINAL ? screen_text : NULL},
                         &report));
        TRY(screen_end_line());
    }
    transcript_add(&talk->said, argument);
    return answer(talk, as, as != AT_TERMINAL);
}

kvk_status action_continue(chat *talk, const char *argument, manner as)
{
    (void)argument;
    if (!transcript_awaits_answer(&talk->said))
        return kvk_fail(KVK_NOT_FOUND, "session \"%s\" has no unfinished answer", talk->name);
    return answer(talk, as, true);
}

kvk_status action_regenerate(chat *talk, const char *argument, manner as)
{
    (void)argument;
    TRY(need_question(talk));
    transcript_cut(&talk->said, last_turn(talk) + 1);
    return answer(talk, as, as != AT_TERMINAL);
}

static kvk_status report_turns(const chat *talk, manner as, const char *done)
{
    int64_t turns = (int64_t)(transcript_count(&talk->said) + 1) / 2;
    if (as == AS_JSON)
        output_json(json_pack("{ss sI}", "session", talk->name, "turns", (json_int_t)turns));
    else
        screen_note("%s Session \"%s\" has %s.", done, talk->name, human_count(turns, "turn").text);
    sharing_push(talk);
    json_decref(dropped_report());
    return output_flush();
}

kvk_status action_undo(chat *talk, const char *argument, manner as)
{
    (void)argument;
    TRY(need_question(talk));
    transcript_cut(&talk->said, last_turn(talk));
    TRY(chat_commit(talk));
    return report_turns(talk, as, "Took back the last turn.");
}

kvk_status action_fork(chat *talk, const char *argument, manner as)
{
    TRY(need_question(talk));
    TRY(chat_fork(talk, argument));
    return report_turns(talk, as, "Forked.");
}

static json_t *transcript_json(const chat *talk, const char *unfinished)
{
    const transcript *said = &talk->said;
    json_t *messages = json_array();
    for (size_t i = 0; i < transcript_count(said); i++)
        json_array_append_new(messages, json_pack("{ss ss}", "role", transcript_role(i), "content",
                                                  transcript_text(said, i)));
    return json_pack("{ss sO? so ss?}", "session", talk->name, "system", said->system, "messages",
                     messages, "unfinished", transcript_awaits_answer(said) ? unfinished : NULL);
}

kvk_status action_show(chat *talk, const char *argument, manner as)
{
    (void)argument;
    if (talk->revision == 0)
        TRY(need_question(talk));
    if (as != AS_JSON)
        TRY(screen_transcript(&talk->said));
    char *unfinished = transcript_unfinished(&talk->said);
    if (as == AS_JSON)
        output_json(transcript_json(talk, unfinished));
    kvk_status status = as == AS_JSON ? output_flush() : screen_text(unfinished);
    free(unfinished);
    return status == KVK_OK ? screen_end_line() : status;
}
