/* ---- From data to posterior, a step at a time ----

   The search finds the modes, and a population gives the first fit. Each round of tuning then runs a chain, and
   fits again unless that went well. A chain settles before its draws count. `left` is the steps that remain in
   the present phase. */

enum { SEARCHING, POPULATING, FITTING, SETTLING, TUNING, SAMPLING };

#define EXACT (AXES == 0 && GROUPS == 1)
#define LAST_ROUND 5
#define LONGEST_SETTLING 1024
#define LAST_STEP (UINT32_MAX - 65536)

static void enter(Sampler *s, int phase, uint32_t steps)
{
    s->phase = (uint8_t)phase;
    s->left = steps;
}

static void populate(Sampler *s)
{
    s->round = s->fitted = s->cautious = s->curved = 0;
    begin_population(s);
    clear_tally(s);
    enter(s, POPULATING, EXACT ? POPULATION_STEPS : POPULATION_STEPS + MODEL_MEMBERS);
}

static void settle(Sampler *s)
{
    start_chain(s);
    s->accepted = 0;
    enter(s, SETTLING, LONGEST_SETTLING);
}

static void begin_sampling(Sampler *s)
{
    s->phase = SAMPLING;
    begin_monitor(s);
}

static void begin_round(Sampler *s)
{
    clear_tally(s);
#if AXES
    for (int k = 0; k < SEGMENTS * AXES; k++)
        WARMUP.of.histograms[k / SEGMENTS][k % SEGMENTS] = 0;
#endif
    enter(s, TUNING, UINT32_C(512) << s->round);
}

static void end_round(Sampler *s)
{
    const uint32_t percent = 100 * s->fresh_accepted / s->fresh;
    const int warm = s->fitted == 2;
    s->fitted = 1;
    s->round++;
    if (warm && percent < 15) {
        populate(s);
        return;
    }
#if AXES
    recentre(s);
#endif
    if (percent >= (warm || s->round >= 3 ? 65 : 85)) {
        s->cautious = 0;
        begin_sampling(s);
    } else {
        s->cautious = percent < 30;
        s->curved |= percent < 65 && s->round >= 2;
        enter(s, FITTING, 1 + AXES + GROUPS);
    }
}

/* One table a step, the factor first. */
static void fit(Sampler *s)
{
    const int piece = AXES + GROUPS - 1 - (int)s->left;
#if AXES
    if (piece < 0)
        fit_factor(s);
    else if (piece < AXES && !s->pinned[piece])
        fit_axis(s, piece, s->fitted);
#endif
#if MODEL_GAINED
    if (piece == 0)
        fit_gains(s);
#endif
#if GROUPS
    if (piece >= AXES)
        fit_group(s, &GROUP[piece - AXES], EXACT ? 0 : 1 + s->taken / (2u * (uint32_t)GROUP[piece - AXES].cells));
#endif
    if (!s->left) {
#if AXES && MODEL_SEARCHED
        for (int k = 0; k < MODEL_RIDGE; k++)
            reach_ridge(s, k);
#endif
        s->fitted = 1;
        settle(s);
    }
}

/* The chain found no possible state where the proposal led it. If the real numbers do, the formats are at fault. */
static void give_up_settling(Sampler *s)
{
    real density;
    if (s->fitted == 1 && !real_density(s, s->now.values, &density))
        s->status = MODEL_FORMAT_TOO_COARSE;
    else
        populate(s);
}

/* With the tables of earlier data, a round of tuning shows whether they still do. */
static void end_search(Sampler *s)
{
    if (s->fitted) {
        s->fitted = 2, s->round = 0;
        settle(s);
    } else {
        populate(s);
    }
}

APART void warm_up(Sampler *s)
{
#if MODEL_SEARCHED
    if (s->phase == SEARCHING) {
        const int progress = find_modes(s);
        if (progress)
            progress < 0 ? begin_block(s) : end_search(s);
        return;
    }
#endif
    s->left--;
    if (s->phase == POPULATING) {
        move_population(s);
        if (!s->left && population_is_ready(s)) {
#if AXES
            recentre(s);
#endif
            enter(s, FITTING, 1 + AXES + GROUPS);
        } else if (!s->left) {
            clear_tally(s);
            s->left = POPULATION_STEPS;
        }
        return;
    }
    if (s->phase == FITTING) {
        fit(s);
        return;
    }
    const uint32_t fresh = is_fresh(s), moved = (uint32_t)advance(s, 0);
    s->accepted += moved;
    if (s->phase == TUNING) {
        s->fresh += fresh, s->fresh_accepted += fresh & moved;
        tally(s, s->now.values, 1);
        if (!s->left)
            end_round(s);
    } else if (s->now.faults) {
        s->accepted = 0;
        if (!s->left)
            give_up_settling(s);
    } else if (s->accepted >= 16 || !s->left) {
        if (EXACT || s->round >= LAST_ROUND)
            begin_sampling(s);
        else
            begin_round(s);
    }
}

APART void sample(Sampler *s, uint32_t steps)
{
    for (s->left -= steps; steps; steps--) {
        s->accepted += (uint32_t)advance(s, &MONITOR.refused);
        record(s);
    }
}

static int is_running(const Sampler *s)
{
    return s->status == MODEL_CONVERGED || s->status == MODEL_NOT_YET;
}

model_status model_start(model_sampler *s, const model_data *data, uint32_t seed, uint32_t ess)
{
    s->seed = seed, s->ess = ess;
    s->chain = s->fitted = 0, s->phase = SEARCHING;
#if AXES
    for (int j = 0; j < AXES; j++)
        s->pinned[j] = 0;
#endif
#if MODEL_FOLLOWS
    s->has_peak = s->follows = 0;
    for (uint32_t k = 0; k < sizeof s->searched; k++)
        ((volatile char *)&s->searched)[k] = 0;
#endif
    return model_update(s, data);
}

model_status model_update(model_sampler *s, const model_data *data)
{
    /* A fit that was cut short has left tables that do not belong together. */
    s->fitted = s->fitted && s->phase != FITTING && !EXACT;
#if MODEL_FOLLOWS
    s->has_peak = s->has_peak && s->status == MODEL_CONVERGED;
#endif
    s->data = data;
    take_data(s);
#if MODEL_SEARCHED
#if AXES
    for (int j = 0; j < AXES; j++)
        s->fitted &= !s->pinned[j], s->pinned[j] = 0;
#endif
    s->phase = SEARCHING, s->block = 0;
    if (is_running(s))
        begin_block(s);
#if MODEL_FOLLOWS
    if (!s->follows)
#endif
        forget_expected(s);
#else
    end_search(s);
#endif
    return (model_status)s->status;
}

model_status model_step(model_sampler *s, uint32_t steps)
{
    /* The random numbers would repeat after 2^32 steps. */
    while (steps && is_running(s) && (s->phase != SAMPLING || s->step < LAST_STEP)) {
        if (s->phase != SAMPLING) {
            warm_up(s), steps--;
            continue;
        }
        const uint32_t some = steps < s->left ? steps : s->left;
        sample(s, some);
        steps -= some;
        if (!s->left)
            end_batch(s);
#if MODEL_FOLLOWS
        /* The chain differs from what was expected of the moved peak, so the posterior has changed its shape. */
        if (s->follows && MONITOR.first_converged && s->status == MODEL_NOT_YET)
            model_update(s, s->data);
#endif
    }
    return (model_status)s->status;
}

static int can_tell(const Sampler *s, model_value value)
{
    return is_running(s) && s->phase == SAMPLING && (unsigned)value < PARAMETERS + MODEL_DERIVED;
}

static int64_t scaled(real a, int32_t scale)
{
    const int64_t result = to_fixed(mul(a, whole(scale)), 0);
    return result == REAL_LIMIT || result == -REAL_LIMIT ? MODEL_UNDEFINED : result;
}

int64_t model_mean(const model_sampler *s, model_value value, int32_t scale)
{
    if (!can_tell(s, value))
        return MODEL_UNDEFINED;
    return scaled(add(MONITOR.moments[value].real_origin, mean_of(s, &MONITOR.moments[value].series[0])), scale);
}

int64_t model_sd(const model_sampler *s, model_value value, int32_t scale)
{
    return can_tell(s, value) ? scaled(real_sqrt(variance_of(s, &MONITOR.moments[value])), scale) : MODEL_UNDEFINED;
}

int64_t model_draw(const model_sampler *s, model_value value, int32_t scale)
{
    if (!can_tell(s, value))
        return MODEL_UNDEFINED;
#if MODEL_DERIVED
    if ((int)value >= PARAMETERS) {
        real derived[MODEL_DERIVED];
        derive(s, s->now.values, derived);
        return scaled(derived[value - PARAMETERS], scale);
    }
#endif
    return scaled(from_fixed(s->now.values[value], PARAMETER[value].fraction), scale);
}
