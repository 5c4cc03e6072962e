#include "decoder.h"

#include <stdlib.h>

/* Each token is made just before its step, untimed, so it is in the processor's cache as an
 * engine's would be. */
static double take_steps(decoder *of, size_t steps)
{
    double spent = 0;
    for (size_t i = 0; i < steps; i++) {
        stream *to = &of->streams[of->taken++ % of->sessions];
        tokens_fill(to->shape, to->number, to->position, 1, of->token);
        spent += instance_append(&of->kept, to, of->token, 1);
    }
    instance_settle(&of->kept);
    return spent;
}

decoder decoder_open(const char *name, instance kept, stream pattern, size_t sessions, size_t steps)
{
    decoder made = {name,  kept, allocate(sessions * sizeof pattern), sessions,
                    steps, 0,    tokens_make(pattern.shape, 1)};
    for (uint32_t i = 0; i < sessions; i++) {
        made.streams[i] = pattern;
        made.streams[i].number = i;
    }
    take_steps(&made, sessions * (size_t)pattern.window);
    return made;
}

double decoder_round(void *context)
{
    decoder *of = context;
    return take_steps(of, of->steps) / (double)of->steps;
}

void decoder_close(decoder *of)
{
    for (size_t i = 0; i < of->sessions; i++)
        instance_check(&of->kept, &of->streams[i], NULL);
    instance_close(&of->kept);
    free(of->streams);
    free(of->token);
}

void decoders_race(decoder *all, size_t count, size_t rounds, figure *figures)
{
    rival *rivals = allocate(count * sizeof *rivals);
    for (size_t i = 0; i < count; i++)
        rivals[i] = (rival){all[i].name, decoder_round, &all[i]};
    measure(rivals, count, rounds, SECONDS, figures);
    for (size_t i = 0; i < count; i++)
        decoder_close(&all[i]);
    free(rivals);
}
