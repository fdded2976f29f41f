/* ---- Warm-up: rounds of draws from the engine, after which the proposal may be fitted to them ---- */

#define FIRST_ROUND 4096
#define MOST_ROUNDS 6
#define MOST_FITTED 32768
/* About what it costs to fit one axis, in evaluations of a node by compiled C. */
#define FIT_COST 3e6
/* No kind of move gets less than one turn in this many, and even that must visit every coordinate. */
#define TURNS 8
/* Beyond this many coordinates a block is a run of neighbours, whose terms an engine can recompute alone. */
#define MOST_SHUFFLED 16

/* The table of moves, as [dimension][period], in which step t is of kind t mod `count`. A kind makes its move on
   `block` coordinates at a time, while the others are held. Returns the period. */
int32_t bg_schedule(const MoveKind *kinds, int32_t count, int32_t dimensions, uint64_t seed, uint8_t *moves)
{
    int32_t period = count;
    for (int k = 0; k < count; k++)
        period = kinds[k].block < dimensions ? MAX_MOVES / count * count : period;
    memset(moves, HOLD, (size_t)(period * dimensions));
    for (int k = 0; k < count; k++) {
        int order[MOST_SHUFFLED], next = dimensions, first = 0;
        while (memcmp(kinds + first, kinds + k, sizeof *kinds))
            first++;
        for (int t = 0; t < period && first == k; t++) {
            if (memcmp(kinds + t % count, kinds + k, sizeof *kinds))
                continue;
            for (int j = 0; j < dimensions && next == dimensions && dimensions <= MOST_SHUFFLED; j++) {
                const int place = below(&seed, j + 1);
                order[j] = j, order[j] = order[place], order[place] = j;
            }
            next %= dimensions;
            for (int n = 0; n < kinds[k].block && next < dimensions; n++, next++)
                moves[(dimensions <= MOST_SHUFFLED ? order[next] : next) * period + t] = (uint8_t)kinds[k].move;
        }
    }
    return period;
}

static void add_kind(Sampler *s, int move, int block) { s->kinds[s->kind_count++] = (MoveKind){move, block}; }

/* Seven fresh points to one step of a random walk, whose length varies. A table of all states needs no walk. */
static int use_usual_moves(Sampler *s)
{
    const int dimensions = dimensions_of(s->program),
        tabled = s->pilot.listed && !s->program->axis_count && dimensions == 1;
    s->kind_count = 0;
    for (int t = 0; t < (tabled ? 1 : 4 * TURNS); t++)
        add_kind(s, t % TURNS < TURNS - 1 ? FRESH : t / TURNS % 2 ? 1 + t / TURNS : 1, dimensions);
    return tabled;
}

/* Begin new chains at some states. Tables are loaded unless chains were running under them. */
static void start_at(Sampler *s, const double *states, int chains)
{
    const bg_engine *engine = s->engine;
    const int dimensions = dimensions_of(s->program);
    char *top = s->top;
    uint16_t *points = TAKE(uint16_t, dimensions * chains);
    uint8_t *moves = TAKE(uint8_t, dimensions * MAX_MOVES);
    const int32_t period = bg_schedule(s->kinds, s->kind_count, dimensions, random_bits(&s->random), moves);
    locate(s, states, chains, points);
    if (!s->data_loaded)
        load_data(s, engine->load, engine->context);
    if (!s->running)
        load_proposal(s, engine->load, engine->context);
    if (engine->start(engine->context, points, chains, moves, period, dimensions, (uint32_t)random_bits(&s->random)))
        fail(s, BG_ENGINE_FAILED, 0);
    s->running = chains, s->data_loaded = 1, s->top = top;
}

static double *draws_of(const Sampler *s, int value) { return s->draws + (size_t)value * s->report.stride; }

/* Draws lie at the top of the memory, so that they can grow. */
static void forget_draws(Sampler *s)
{
    s->top = (char *)s->draws, s->report.draws = 0, s->report.stride = 0, s->report.overflows = 0;
}

/* Run on, and add to the draws. Returns how many of the new ones are impossible. */
static int64_t draw_more(Sampler *s, int32_t warmup, int32_t draws, int32_t thin)
{
    const Model *model = &s->program->model;
    bg_report *report = &s->report;
    const size_t had = (size_t)report->draws * report->chains, more = (size_t)draws * report->chains;
    int64_t counts[2] = {0, 0};
    if (!s->running)
        start_at(s, s->standing, report->chains);
    s->top = (char *)s->draws;
    take(s, had + more, (size_t)(model->parameters + model->derived) * sizeof(double));
    for (int v = model->parameters + model->derived - 1; v > 0; v--)
        memmove(s->draws + v * (had + more), draws_of(s, v), had * sizeof(double));
    report->stride = had + more, report->draws += draws;
    if (s->engine->run(s->engine->context, warmup, draws, thin, s->draws + had, report->stride, counts))
        fail(s, BG_ENGINE_FAILED, 0);
    for (int p = 0; p < model->parameters; p++) {
        double *restrict x = draws_of(s, p) + had;
        const double unit = s->program->values[p].unit;
        const size_t scaled = unit == 1 ? 0 : more;
        UNROLLED for (size_t i = 0; i < scaled; i++)
            x[i] *= unit;
    }
    report->steps += report->chains * (warmup + (int64_t)draws * thin), report->overflows += counts[1];
    return counts[0];
}

/* Copy every `stride`th draw from `first` on, as [state][parameter]. */
static void copy_draws(const Sampler *s, size_t first, size_t stride, int count, double *states)
{
    const int parameters = s->program->model.parameters;
    for (int p = 0; p < parameters; p++)
        for (int i = 0; i < count; i++)
            states[i * parameters + p] = draws_of(s, p)[first + i * stride];
}

/* Up to `most` of the draws, from all chains and all times. Their number goes into `count`. */
static double *some_draws(Sampler *s, int most, int *count)
{
    size_t stride = (s->report.stride + most - 1) / most;
    while (stride > 1 && s->report.chains > 1 && (stride % 2 == 0 || stride % s->report.chains == 0))
        stride++;
    *count = (int)(s->report.stride / stride);
    double *states = TAKE(double, *count * s->program->model.parameters);
    copy_draws(s, 0, stride, *count, states);
    return states;
}

static void stand_at_pilot(Sampler *s, int chain, int state)
{
    const size_t parameters = (size_t)s->program->model.parameters;
    memcpy(s->standing + chain * parameters, s->pilot.states + state * parameters, parameters * sizeof(double));
}

/* The chains will go on from their last draws. One that is stranded, with no probability to speak of, goes back to
   the pilot. So do all if there are several modes, so that the rare ones are tried again. */
static void stand_at_draws(Sampler *s)
{
    const int chains = s->report.chains;
    double densities[2 * MAX_CHAINS];
    copy_draws(s, s->report.stride - chains, 1, chains, s->standing);
    log_densities(s, s->standing, chains, densities);
    memcpy(densities + chains, densities, (size_t)chains * sizeof *densities);
    const double floor = select_rank(densities + chains, (size_t)chains,
                                     (size_t)chains / 2) - 25 - 2 * dimensions_of(s->program);
    for (int c = 0; c < chains; c++)
        if (!(densities[c] > floor) || s->pilot.modes > 1)
            stand_at_pilot(s, c, below(&s->random, s->pilot.count));
    s->running = 0;
}

/* The steps that make one effective draw, for the parameter that mixes worst. */
static double measure_memory(Sampler *s, int thin)
{
    double least = REAL_INFINITY;
    for (int p = 0; p < s->program->model.parameters; p++)
        least = real_min(least, size_of_mean(s, draws_of(s, p), (size_t)s->report.draws, (size_t)s->report.chains));
    return s->memory = thin * real_max(1, (double)s->report.stride / least);
}

/* Fit the proposal to the draws. Some of the pilot goes in with them, and keeps alive what no chain was in. */
static void learn(Sampler *s, int thin)
{
    const Pilot *pilot = &s->pilot;
    const int parameters = s->program->model.parameters;
    char *top = s->top;
    int count;
    double *drawn = some_draws(s, pilot->modes > 1 ? 2 * pilot->count : MOST_FITTED, &count);
    const int whole_pilot = pilot->modes > 1 || s->has_bent_tail || s->memory > 4 || count / 4 > pilot->count;
    const int extra = whole_pilot ? pilot->count : count / 4;
    s->top = (char *)drawn;
    double *states = TAKE(double, (count + extra) * parameters);
    memcpy(states + count * parameters, pilot->states, (size_t)(extra * parameters) * sizeof(double));
    const double effective = real_min(count, (double)s->report.stride * thin / measure_memory(s, thin));
    fit_proposal(s, states, count + extra, effective + real_min(extra, pilot->effective));
    s->top = top;
    stand_at_draws(s);
}

/* Try every kind of move that is worth it, and favour those that jump furthest. Fresh points still join modes, and a
   walk still fills gaps. */
static void try_moves(Sampler *s)
{
    const int dimensions = dimensions_of(s->program), least = (dimensions * TURNS + MAX_MOVES - 1) / MAX_MOVES,
        chains = s->report.chains;
    double jumps[32] = {0}, sd;
    s->kind_count = 0;
    for (int block = dimensions; block >= least; block /= 2)
        add_kind(s, FRESH, block);
    for (int move = 1; move <= 8; move += 1 + (move >= 4))
        add_kind(s, move, dimensions);
    for (int move = 2; move <= 4 && least < dimensions; move += 2)
        add_kind(s, move, least);
    const int count = s->kind_count;
    s->running = 0;
    forget_draws(s);
    draw_more(s, 0, count * (chains > 128 ? 8 : 1024 / chains) + 1, 1);
    for (int p = 0; p < s->program->model.parameters; p++) {
        const double *x = draws_of(s, p);
        mean_and_sd(x, (int)s->report.stride, &sd);
        for (int t = 1; t < s->report.draws && sd > 0; t++)
            for (int c = 0; c < chains; c++)
                jumps[t % count] += square((x[t * chains + c] - x[(t - 1) * chains + c]) / sd);
    }
    int first = 0, second = -1, walk = -1;
    for (int k = 1; k < count; k++)
        first = jumps[k] > jumps[first] ? k : first;
    for (int k = 0; k < count; k++) {
        second = k != first && (second < 0 || jumps[k] > jumps[second]) ? k : second;
        walk = s->kinds[k].move != FRESH && (walk < 0 || jumps[k] > jumps[walk]) ? k : walk;
    }
    const MoveKind *kinds = s->kinds;
    const MoveKind best[TURNS] = {kinds[first], kinds[second], kinds[first], kinds[0], kinds[first], kinds[second],
                                  kinds[first], kinds[walk]};
    memcpy(s->kinds, best, sizeof best);
    s->kind_count = TURNS;
    stand_at_draws(s);
}

/* Fit the proposal for as long as that pays, on the way to this effective sample size. */
static void warm_up(Sampler *s, double ess)
{
    const int chains = s->report.chains;
    int length = (int)within(FIRST_ROUND / chains, 32, s->engine->moments ? 64 : FIRST_ROUND), thin = 1, tried = 0;
    s->memory = 1.1;
    if (use_usual_moves(s))
        return;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        const double before = s->memory;
        forget_draws(s);
        draw_more(s, 0, length, thin);
        const double memory = measure_memory(s, thin);
        if (memory < 2 || (memory < 8 &&
                           (s->pilot.modes > 1 || ess * memory * s->step_cost < FIT_COST * dimensions_of(s->program))))
            return;
        learn(s, thin);
        if (memory > (round ? 12 : 40) && !tried)
            try_moves(s), tried = 1;
        else if (memory < 4 || (round && 0.8 * before < memory && memory < length * thin / 8))
            return;
        if (4 * (double)s->report.steps > s->step_limit)
            return;
        if (chains * length < MOST_FITTED)
            length *= 2;
        else if (memory > thin)
            thin *= 2;
    }
}
