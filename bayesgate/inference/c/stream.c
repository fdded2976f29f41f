/* ---- Following a stream ----

   A cold start that finds one peak in each block leaves its pilot and its proposal behind. For new data, a warm start
   climbs to the new peaks, and moves and stretches both to match, along each parameter. The chains then have to pass
   every test of a cold start, and to agree with the moved pilot. If the posterior has changed its shape, they fail. */

/* The factor by which a parameter's sd may change, either way, before the proposal is fitted anew. */
#define MOST_STRETCH 1.6
/* The further error that is put down to moving a pilot, in sds. */
#define MOVED_ERROR 0.02
#define MOVED_STATES 256

enum { AT_PEAK, SD_AT_PEAK, FITTED_AT_PEAK, FITTED_SD_AT_PEAK, PLACES };

static void keep_data(Sampler *s)
{
    for (int32_t n = 0; n < s->program->data; n++) {
        const Declaration *declared = s->program->declarations + n;
        bg_array *kept = s->stream.data + n;
        kept->rows = declared->used ? s->data[n].rows : 0;
        for (int32_t k = 0; k < kept->rows * declared->columns; k++)
            ((double *)kept->values)[k] = s->data[n].values[k];
    }
}

/* Whether each datum is near the one that was last searched: by a share of its range, or of its size if it is one
   number. */
static int data_are_near(const Sampler *s)
{
    for (int32_t n = 0; n < s->program->data; n++) {
        const bg_array *old = s->stream.data + n, *now = s->data + n;
        const int32_t count = old->rows * s->program->declarations[n].columns;
        double low = 0, high = 0;
        if (s->program->declarations[n].used && now->rows != old->rows)
            return 0;
        if (count)
            mean_and_extent(old->values, (size_t)count, &low, &high);
        for (int32_t k = 0; k < count; k++)
            if (NEAR_SHARE * fabs(now->values[k] - old->values[k]) > (count > 1 ? high - low : fabs(low)))
                return 0;
    }
    return 1;
}

/* Take the memory that warm starts need, if the posterior suits them. Returns where it ends. */
static char *reserve_stream(Sampler *s)
{
    const bg_program *program = s->program;
    Stream *stream = &s->stream;
    if (!s->is_plain || s->pilot.modes > 1 || s->settings.draws)
        return NULL;
    stream->places = TAKE(double, PLACES * program->model.parameters);
    stream->knots = TAKE(double, program->axis_count * (KNOTS + 1));
    stream->data = TAKE(bg_array, program->data);
    for (int32_t n = 0; n < program->data; n++)
        stream->data[n].values = TAKE(double, program->declarations[n].used * s->data[n].rows *
                                      program->declarations[n].columns);
    keep_data(s);
    stream->has_begun = 0;
    return s->top;
}

/* Write a peak's value and sd for each of its block's parameters into `places`. */
static void note_peak(const Block *block, const real *peak, double *places)
{
    const int d = block->size;
    for (int j = 0; j < d; j++) {
        const real *row = ROOT(peak) + ENTRY(j, 0);
        places[PLACES * block->members[j] + AT_PEAK] = VALUES(peak)[j];
        places[PLACES * block->members[j] + SD_AT_PEAK] = fabs(TANGENTS(peak)[j]) * sqrt(dot(j + 1, row, row));
    }
}

/* Climb from each block's last peak, and note the new ones in `places`. Returns whether they are much the same. */
static int find_peaks(Sampler *s, int near, double *places)
{
    const Model *model = &s->program->model;
    char *top = s->top;
    for (int b = 0; b < model->block_count; b++, s->top = top) {
        const Block *block = model->blocks + b;
        const int d = block->size;
        Search search;
        attach(&search, &s->machine, block, 4, TAKE(real, SEARCH_SIZE(d, 4, LANES)));
        begin_mode_search(&search, random_bits(&s->random));
        resume_from(&search, s->peaks[b], near);
        while (!search.outcome && search.maxima < 2)
            search_step(&search);
        if (!is_much_the_same(&search, s->peaks[b]))
            return 0;
        copy_reals(s->peaks[b], greatest_mode(&search), MODE_SIZE(d));
        note_peak(block, s->peaks[b], places);
    }
    return 1;
}

/* For the first warm start, while the machine still has the data of the cold one. A warm climb ends closer to its
   peak than the search's do, so that the proposal is moved from the right place. */
static int begin_stream(Sampler *s)
{
    const size_t axes = (size_t)s->program->axis_count;
    Stream *stream = &s->stream;
    if (!find_peaks(s, 1, stream->places))
        return 0;
    for (int p = 0; p < s->program->model.parameters; p++) {
        double *place = stream->places + PLACES * p;
        place[FITTED_AT_PEAK] = place[AT_PEAK], place[FITTED_SD_AT_PEAK] = place[SD_AT_PEAK];
        ((double *)s->pilot.errors)[p] = sqrt(square(s->pilot.errors[p]) + square(MOVED_ERROR));
    }
    s->pilot.count = s->pilot.count < MOVED_STATES ? s->pilot.count : MOVED_STATES;
    memcpy(stream->knots, s->shapes->knots, axes * KNOTS * sizeof(double));
    memcpy(stream->knots + axes * KNOTS, s->shapes->centres, axes * sizeof(double));
    return stream->has_begun = 1;
}

static void move_pilot(Sampler *s, int p, const double *from, const double *to)
{
    const Pilot *pilot = &s->pilot;
    const int parameters = s->program->model.parameters;
    const double stretch = to[SD_AT_PEAK] / from[SD_AT_PEAK], shift = to[AT_PEAK] - stretch * from[AT_PEAK];
    double *states = (double *)pilot->states + p;
    UNROLLED for (int i = 0; i < pilot->count; i++)
        states[i * parameters] = shift + stretch * states[i * parameters];
    ((double *)pilot->means)[p] = shift + stretch * pilot->means[p], ((double *)pilot->sds)[p] *= stretch;
}

static void move_axis(Sampler *s, int j, const double *place)
{
    const Axis *axis = s->program->axes + j;
    const double *fitted = s->stream.knots + j * KNOTS, centre = s->stream.knots[s->program->axis_count * KNOTS + j];
    const double scale = power_of_two(axis->fraction), stretch = place[SD_AT_PEAK] / place[FITTED_SD_AT_PEAK];
    Shape *shape = s->shapes;
    double *knots = shape->knots + j * KNOTS, ends[2];
    shape->centres[j] = within(rint(place[AT_PEAK] * scale + stretch * (centre - place[FITTED_AT_PEAK] * scale)),
                               (double)axis->low, (double)axis->high);
    find_ends(s, shape, j, ends);
    if (shape->gained[j])
        ends[0] = fitted[0], ends[1] = fitted[SEGMENTS];
    for (int k = 0; k < KNOTS; k++)
        knots[k] = k % SEGMENTS ? nearest(within(stretch * fitted[k], ends[0], ends[1])) : ends[k > 0];
}

/* Climb to the peaks of the present data, and move the pilot and the proposal there. Returns whether that will do. */
static int follow_peaks(Sampler *s)
{
    const Model *model = &s->program->model;
    const int near = data_are_near(s);
    char *top = s->top;
    double *places = s->stream.places, *now = TAKE(double, PLACES * model->parameters);
    int resized = 0;
    if (!find_peaks(s, near, now))
        return 0;
    for (int p = 0; p < model->parameters; p++) {
        double *place = places + PLACES * p;
        const double *peak = now + PLACES * p, stretch = peak[SD_AT_PEAK] / place[FITTED_SD_AT_PEAK];
        if (stretch > MOST_STRETCH || stretch < 1 / MOST_STRETCH)
            return 0;
        move_pilot(s, p, place, peak);
        place[AT_PEAK] = peak[AT_PEAK], place[SD_AT_PEAK] = peak[SD_AT_PEAK];
    }
    for (int j = 0; j < s->program->axis_count; j++)
        move_axis(s, j, places + PLACES * s->program->axes[j].parameter);
    /* Data that have been searched become the measure of what is near, if there is room for them. */
    for (int32_t n = 0; n < s->program->data; n++)
        resized |= s->program->declarations[n].used && s->data[n].rows != s->stream.data[n].rows;
    if (!near && !resized)
        keep_data(s);
    s->top = top;
    return 1;
}
