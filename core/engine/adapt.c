#include "core/engine/adapt.h"

#include <math.h>
#include <string.h>

#include "core/linalg/packed.h"

bool adapt_has_moved(const filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        if (stream->data[model->adapted[i].at] != stream->data[model->stream.proven + i])
            return true;
    return false;
}

void adapt_step_back(filterd_stream *stream, double *undo)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        undo[i] = stream->data[model->adapted[i].at];
    adapt_restore(stream, stream->data + model->stream.proven);
}

void adapt_restore(filterd_stream *stream, const double *undo)
{
    for (size_t i = 0; i < stream->model->info.adapted; i++)
        stream->data[stream->model->adapted[i].at] = undo[i];
}

void adapt_start(filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        stream->data[model->stream.starts + i] = stream->data[model->stream.proven + i] =
            stream->data[model->adapted[i].at];
}

void adapt_forget(filterd_stream *stream)
{
    adapt_restore(stream, stream->data + stream->model->stream.starts);
}

void adapt_carry(filterd_stream *to, const filterd_stream *from)
{
    const filterd_model *old = from->model, *new = to->model;
    size_t was[FILTERD_MAX_ADAPTED]; /* each one's index before, if its information still holds */
    for (size_t j = 0; j < new->info.adapted; j++) {
        const model_adapted *param = &new->adapted[j];
        was[j] = SIZE_MAX;
        for (size_t k = 0; k < old->info.adapted; k++) {
            double value = from->data[old->adapted[k].at];
            if (strcmp(old->adapted[k].param->name.text, param->param->name.text) != 0 ||
                (param->logarithmic && !(value > 0)))
                continue;
            to->data[param->at] = fmin(fmax(value, param->min), param->max);
            to->data[new->stream.lessons] = from->data[old->stream.lessons];
            was[j] = old->adapted[k].logarithmic == param->logarithmic ? k : SIZE_MAX;
        }
        for (size_t i = 0; was[j] != SIZE_MAX && i <= j; i++)
            if (was[i] != SIZE_MAX)
                to->data[new->stream.information + packed_at(i, j)] =
                    from->data[old->stream.information + packed_either(was[i], was[j])];
    }
    for (size_t j = 0; old->info.adapted && new->info.adapted &&j < new->info.channels; j++)
        for (size_t k = 0; k < old->info.channels; k++)
            if (strcmp(old->info.channel_names[k], new->info.channel_names[j]) == 0)
                ((channel_habits *)(to->data + new->stream.habits))[j] =
                    ((const channel_habits *)(from->data + old->stream.habits))[k];
}
