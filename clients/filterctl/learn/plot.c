#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/learn/report.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/learn/quantile.h"

#define WIDTH 1100 /* of the picture; this and the next in pixels */
#define LEFT 90
#define RIGHT 20
#define TOP 40
#define PANEL 180
#define SPACING 36
#define MOST_PANELS 8 /* of channels, and of states */
#define BAND 1.96     /* deviations */
#define OUT_OF_SIGHT                                                                               \
    0.005 /* of the points at each end, so that a wide prior does not set the scale */
#define DATA_COLOUR "#222"

/* Told apart by people with any common colour blindness. */
static const char *const colours[FILTERD_ENGINES] = {"#0072b2", "#d55e00", "#009e73"};

typedef struct {
    const scoreboard *board;
    size_t count;
    int64_t start;
    double seconds; /* across the panel */
    double top, low, high;
    filterd_bytes *out;
} panel;

/* Columns of the board. A curve without a variance (0) is drawn as dots. */
typedef struct {
    size_t value, variance;
    const char *colour;
} curve;

static void escaped(filterd_bytes *out, const char *text)
{
    for (; *text; text++)
        if (strchr("<>&\"", *text))
            filterd_bytes_printf(out, "&#%d;", *text);
        else
            filterd_bytes_append(out, (unsigned char)*text < ' ' ? " " : text, 1);
}

static double height_at(const panel *p, const curve *c, size_t tick, double deviations)
{
    const double *row = scoreboard_row(p->board, tick);
    return row[c->value] + (c->variance ? deviations * sqrt(row[c->variance]) : 0);
}

static double to_x(const panel *p, double seconds)
{
    return LEFT + (WIDTH - LEFT - RIGHT) * seconds / p->seconds;
}

static double to_y(const panel *p, double value)
{
    return p->top + PANEL * fmin(1, fmax(0, (p->high - value) / (p->high - p->low)));
}

static double seconds_at(const panel *p, size_t tick)
{
    return (double)((uint64_t)p->board->ticks[tick].t - (uint64_t)p->start) /
           (double)DURATION_SECOND;
}

static void fit_range(panel *p, const curve *curves, size_t count)
{
    double *heights = memory_new(2 * count * p->count, sizeof(double));
    size_t known = 0;
    for (size_t i = 0; i < 2 * count * p->count; i++) {
        heights[known] = height_at(p, &curves[i / 2 % count], i / 2 / count, i % 2 ? BAND : -BAND);
        known += isfinite(heights[known]) != 0;
    }
    p->low = known ? learn_quantile(heights, known, OUT_OF_SIGHT) : 0;
    p->high = known ? learn_quantile(heights, known, 1 - OUT_OF_SIGHT) : 0;
    double margin = p->high > p->low ? 0.1 * (p->high - p->low) : fmax(1, fabs(p->low) / 100);
    p->low -= margin;
    p->high += margin;
    free(heights);
}

/* 1, 2 or 5 times a power of ten, that cuts the range into at most so many parts. */
static double round_step(double range, double parts)
{
    double power = pow(10, floor(log10(range / parts))), ratio = range / parts / power;
    return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

static void draw_axes(const panel *p, const char *kind, const char *name)
{
    filterd_bytes_printf(p->out, "<text x='%d' y='%.0f'>%s <tspan font-weight='bold'>", LEFT,
                         p->top - 6, kind);
    escaped(p->out, name);
    filterd_bytes_printf(p->out, "</tspan></text>\n");
    double step = round_step(p->high - p->low, 6), first = ceil(p->low / step);
    for (int i = 0; i <= 6 && (first + i) * step <= p->high; i++) {
        double value = (first + i) * step, y = to_y(p, value);
        filterd_bytes_printf(p->out,
                             "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>"
                             "<text x='%d' y='%.1f' text-anchor='end'>%.10g</text>\n",
                             LEFT, y, WIDTH - RIGHT, LEFT - 6, y + 4, value + 0.0);
    }
    filterd_bytes_printf(
        p->out, "<rect x='%d' y='%.0f' width='%d' height='%d' fill='none' stroke='#999'/>\n", LEFT,
        p->top, WIDTH - LEFT - RIGHT, PANEL);
}

static void draw_points(const panel *p, const curve *c, double deviations, const char *after)
{
    for (size_t i = 0; i < p->count; i++) {
        size_t tick = deviations < 0 ? p->count - 1 - i : i; /* a band's lower edge runs back */
        double value = height_at(p, c, tick, deviations);
        if (isfinite(value))
            filterd_bytes_printf(p->out, "%s%.1f %.1f%s", c->variance ? "" : "M",
                                 to_x(p, seconds_at(p, tick)), to_y(p, value), after);
    }
}

static void draw_curve(const panel *p, const curve *c)
{
    if (!c->variance) {
        filterd_bytes_printf(
            p->out, "<path stroke='%s' stroke-width='2.2' stroke-linecap='round' d='", c->colour);
        draw_points(p, c, 0, "h0");
    } else {
        filterd_bytes_printf(p->out, "<polygon fill='%s' fill-opacity='0.18' points='", c->colour);
        draw_points(p, c, BAND, " ");
        draw_points(p, c, -BAND, " ");
        filterd_bytes_printf(p->out, "'/>\n<polyline fill='none' stroke='%s' points='", c->colour);
        draw_points(p, c, 0, " ");
    }
    filterd_bytes_printf(p->out, "'/>\n");
}

static void draw_panel(panel *p, bool state, size_t index)
{
    const filterd_model_info *info = p->board->info;
    curve curves[FILTERD_ENGINES + 1];
    size_t count = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filterd_engine_layout *at = &info->layout.engine[kind];
        if (state && at->states && kind != FILTERD_VARIATIONAL)
            curves[count++] =
                (curve){at->mean + index, at->cov + index * (at->states + 1), colours[kind]};
        if (!state && at->denoised_mean)
            curves[count++] =
                (curve){at->denoised_mean + index, at->denoised_cov + index * (info->channels + 1),
                        colours[kind]};
    }
    curves[count++] = (curve){(state ? p->board->labels_at : 0) + index, 0, DATA_COLOUR};
    fit_range(p, curves, count);
    draw_axes(p, state ? "state" : "channel",
              state ? info->spec->state.items[index].text : info->channel_names[index]);
    for (size_t i = 0; i < count; i++)
        draw_curve(p, &curves[i]);
    p->top += PANEL + SPACING;
}

static void draw_legend(const panel *p)
{
    filterd_bytes_printf(p->out, "<text x='%d' y='20' text-anchor='end'>", WIDTH - RIGHT);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (p->board->info->layout.engine[kind].states)
            filterd_bytes_printf(p->out, "<tspan fill='%s' font-weight='bold'>%s</tspan>, ",
                                 colours[kind], filterd_engine_name((filterd_engine_kind)kind));
    filterd_bytes_printf(p->out, "mean and 95%% band; dots are readings and true states</text>\n");
    double step = round_step(p->seconds, 10), y = p->top - SPACING + 16;
    for (int i = 0; i * step <= p->seconds; i++)
        filterd_bytes_printf(p->out,
                             "<text x='%.1f' y='%.0f' text-anchor='middle'>%.10g s</text>\n",
                             to_x(p, i * step), y, i * step);
}

void plot_scores(const scoreboard *board, size_t ticks, filterd_bytes *out)
{
    const filterd_model_info *info = board->info;
    panel p = {.board = board, .start = board->ticks[0].t, .top = TOP, .out = out};
    while (p.count < ticks && p.count < board->count &&
           board->ticks[p.count].stream == board->ticks[0].stream)
        p.seconds = fmax(p.seconds, seconds_at(&p, p.count++));
    p.seconds = p.seconds > 0 ? p.seconds : 1;

    size_t channels = info->channels < MOST_PANELS ? info->channels : MOST_PANELS;
    size_t states = info->states < MOST_PANELS ? info->states : MOST_PANELS;
    size_t height = TOP + (channels + states) * (PANEL + SPACING);
    filterd_bytes_printf(out,
                         "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %zu' width='%d' "
                         "font-family='sans-serif' font-size='13'>\n"
                         "<rect width='100%%' height='100%%' fill='white'/>\n",
                         WIDTH, height, WIDTH);
    for (size_t j = 0; j < channels; j++)
        draw_panel(&p, false, j);
    for (size_t i = 0; i < states; i++)
        draw_panel(&p, true, i);
    draw_legend(&p);
    filterd_bytes_printf(out, "</svg>\n");
}
