/* ---- Means, sds and convergence, in constant memory ----

   Draws are summed exactly over batches of growing length. How far those sums scatter gives the error of each mean
   and of each variance, whatever the correlation between draws. */

#define MONITOR (s->in.monitor)
#define FEWEST_BATCHES 24
#define FEWEST_VISITS 10
#define COMPARISONS 32
#define DERIVED_EVERY 4

static uint32_t batch_length(const Sampler *s)
{
    return MONITOR.batches < 4096 ? 16 * (MONITOR.batches + 1) : 65536;
}

static void begin_monitor(Sampler *s)
{
    for (int v = 0; v < PARAMETERS + MODEL_DERIVED; v++) {
        model_moments *m = &MONITOR.moments[v];
        m->sum = m->squares = 0;
        m->origin = m->least = m->most = v < PARAMETERS ? s->now.values[v] : 0;
        m->shift = m->visits[0] = m->visits[1] = 0;
        for (int k = 0; k < 2; k++)
            m->series[k].batch = m->series[k].total = m->series[k].squared_batches = m->series[k].weighted_batches = 0;
    }
#if AXES
    for (int j = 0; j < AXES; j++) {
        MONITOR.moments[AXIS[j].parameter].origin = s->origins[j] >> AXIS[j].finer;
        MONITOR.moments[AXIS[j].parameter].shift = AXIS[j].finer ? 0 : s->shifts[j];
    }
#endif
    for (int p = 0; p < PARAMETERS; p++)
        MONITOR.moments[p].real_origin = from_fixed(MONITOR.moments[p].origin, PARAMETER[p].fraction);
#if MODEL_DERIVED
    real derived[MODEL_DERIVED];
    derive(s, s->now.values, derived);
    for (int d = 0; d < MODEL_DERIVED; d++)
        MONITOR.moments[PARAMETERS + d].real_origin = derived[d];
#endif
    MONITOR.squared_sizes = MONITOR.errors = MONITOR.squared_errors = 0;
    MONITOR.batches = MONITOR.comparisons = MONITOR.lost = MONITOR.first_converged = s->taken = s->overflows =
        s->accepted = 0;
    s->left = batch_length(s);
}

APART void add_real(model_moments *m, real offset, real weight)
{
    m->series[0].batch = add(m->series[0].batch, mul(offset, weight));
    m->series[1].batch = add(m->series[1].batch, mul(square(offset), weight));
}

HOT void record(Sampler *s)
{
    for (int p = 0; p < PARAMETERS; p++) {
        model_moments *m = &MONITOR.moments[p];
        const fixed offset = (s->now.values[p] - m->origin) >> (PARAMETER[p].integer ? 0 : m->shift);
#if MODEL_SEARCHED
        if (s->now.values[p] < m->least)
            m->least = s->now.values[p];
        if (s->now.values[p] > m->most)
            m->most = s->now.values[p];
#endif
        if (PARAMETER[p].group >= 0 || (offset >= -0x800000 && offset < 0x800000)) {
            m->sum += offset;
            m->squares += (int64_t)(int32_t)offset * (int32_t)offset;
        } else {
            add_real(m, from_fixed(offset, PARAMETER[p].fraction - m->shift), REAL_ONE);
        }
    }
#if MODEL_DERIVED
    if (s->step % DERIVED_EVERY == 0) {
        real derived[MODEL_DERIVED];
        derive(s, s->now.values, derived);
        for (int d = 0; d < MODEL_DERIVED; d++) {
            model_moments *m = &MONITOR.moments[PARAMETERS + d];
            add_real(m, sub(derived[d], m->real_origin), whole(DERIVED_EVERY));
        }
    }
#endif
}

static real mean_of(const Sampler *s, const model_series *series)
{
    return divide(series->total, whole(s->taken));
}

static real variance_of(const Sampler *s, const model_moments *m)
{
    return real_max(sub(mean_of(s, &m->series[1]), square(mean_of(s, &m->series[0]))), 0);
}

/* The variance of a series' total: the sum of the squares of its batches, each less its expected value. */
static real scatter(const Sampler *s, const model_series *series)
{
    const real mean = mean_of(s, series), twice = add(series->weighted_batches, series->weighted_batches);
    return add(series->squared_batches, mul(mean, sub(mul(mean, MONITOR.squared_sizes), twice)));
}

/* Hold the fixed-point density against the real one: at the chain's state, and where a proposal overflowed. */
static void compare_densities(Sampler *s)
{
    int64_t found;
    real truly;
    if (s->overflows && !real_density(s, MONITOR.refused.values, &truly)) {
        fixed_density(s, MONITOR.refused.values, &found);
        const int64_t rest = MONITOR.refused.weight - found - s->now.weight;
        const real chance = real_exp(real_min(add(truly, from_fixed(rest, WEIGHT_FRACTION)), 0));
        MONITOR.lost += (uint32_t)to_fixed(mul(chance, whole(s->overflows)), 0);
    }
    s->overflows = 0;
    if (MONITOR.comparisons < COMPARISONS && !real_density(s, s->now.values, &truly)) {
        fixed_density(s, s->now.values, &found);
        const real error = sub(from_fixed(found, WEIGHT_FRACTION), truly);
        MONITOR.first_error = MONITOR.comparisons++ ? MONITOR.first_error : error;
        MONITOR.errors = add(MONITOR.errors, sub(error, MONITOR.first_error));
        MONITOR.squared_errors = add(MONITOR.squared_errors, square(sub(error, MONITOR.first_error)));
    }
}

/* Too coarse is an error in the log density with an sd over MAX_ERROR, a parameter that moves in steps of over
   MAX_STEP of its sd, or overflows that kept the chain from one move in 512. */
static int is_too_coarse(const Sampler *s)
{
    const real comparisons = whole(MONITOR.comparisons);
    const real scattered = sub(mul(MONITOR.squared_errors, comparisons), square(MONITOR.errors));
    int coarse = less(square(mul(comparisons, MAX_ERROR)), scattered) || MONITOR.lost > s->accepted / 512;
    for (int p = 0; p < PARAMETERS; p++)
        if (!PARAMETER[p].integer && s->accepted >= 256)
            coarse |= less(mul(variance_of(s, &MONITOR.moments[p]), square(MAX_STEP)),
                           from_fixed(1, 2 * PARAMETER[p].fraction));
    return coarse;
}

/* Count the batches in which the chain got most of the way to each end of the ridge that the search found. Returns
   whether there have been enough, since no scatter of batches shows a tail that they all missed. */
static int has_seen_the_ridge(Sampler *s)
{
    int seen = 1;
#if MODEL_SEARCHED
    for (int p = 0; p < PARAMETERS; p++) {
        const model_expected *e = &s->expected[p];
        model_moments *m = &MONITOR.moments[p];
        int reached[2] = {1, 1};
        for (int k = 0; k < MODEL_RIDGE && e->spread; k++) {
            const int64_t way = (int64_t)e->ridge[k] - e->start, goal = e->ridge[k] - way / 8;
            reached[0] &= way >= 0 || m->least <= goal, reached[1] &= way <= 0 || m->most >= goal;
        }
        for (int side = 0; side < 2; side++)
            if (m->visits[side] < FEWEST_VISITS)
                seen &= (m->visits[side] += (uint16_t)reached[side]) == FEWEST_VISITS;
        m->least = m->most = s->now.values[p];
    }
#endif
    return (void)s, seen;
}

static int has_converged(const Sampler *s, int v)
{
    const model_moments *m = &MONITOR.moments[v];
    const real variance = variance_of(s, m), total = mul(variance, square(whole(s->taken)));
    int64_t ess = s->ess;
    real error = add(MAX_SD_ERROR, MAX_SD_ERROR); /* of the variance */
#if MODEL_SEARCHED
    const model_expected *e = &s->expected[v < PARAMETERS ? v : 0];
    ess = v < PARAMETERS && e->ess > ess ? e->ess : ess;
    /* Along a ridge, a chain meets the far end rarely and stays there long, and until then its batches look alike.
       So it goes on for longer if it is slow, and again if it has found less than the search did. */
    if (v < PARAMETERS && e->spread && e->ridge[0] != e->start) {
        ess *= less(mul(variance, whole(3 * (int64_t)s->taken)), scatter(s, &m->series[0])) ? 4 : 1;
        ess *= less(variance, square(mul(e->sd, REAL(0.97)))) ? 4 : 1;
    }
    /* A chain that has found more of a tail than the search did may not have found all, so its sd must be surer. */
    if (v < PARAMETERS && is_true(e->sd) && less(square(mul(e->sd, REAL(1.15))), variance))
        error = mul(error, REAL(0.6));
#endif
    if (!is_true(variance))
        return v < PARAMETERS && s->certain[v];
    /* The scatter is itself an estimate, so a quarter more is asked for. */
    return at_most(mul(scatter(s, &m->series[0]), from_fixed(5 * ess, 2)), total) &&
           at_most(scatter(s, &m->series[1]), mul(mul(total, variance), square(error)));
}

/* Whether each mean and sd is what the search expected, within the error of that. */
static int is_as_expected(const Sampler *s)
{
    int alike = 1;
#if MODEL_SEARCHED
    for (int p = 0; p < PARAMETERS; p++) {
        const model_expected *e = &s->expected[p];
        const model_moments *m = &MONITOR.moments[p];
        const real excess = sub(real_sqrt(variance_of(s, m)), e->sd),
            allowed = mul(e->sd, divide(whole(20 + 3 * e->error), REAL(1000)));
        const real gap = real_abs(sub(add(m->real_origin, mean_of(s, &m->series[0])), e->mean));
        /* Around one smooth mode, few draws are weighed, and the chain may well find more of a tail than they did. */
        if (is_true(e->sd) && e->is_rough)
            alike &= less(negative(allowed), excess) &&
                less(gap, add(add(allowed, real_abs(excess)), mul(e->sd, REAL(0.2))));
        else if (is_true(e->sd))
            alike &= less(real_abs(excess), allowed) && less(gap, allowed);
    }
#endif
    return (void)s, alike;
}

APART void end_batch(Sampler *s)
{
    const real length = whole(batch_length(s));
    for (int v = 0; v < PARAMETERS + MODEL_DERIVED; v++) {
        model_moments *m = &MONITOR.moments[v];
        const int32_t fraction = v < PARAMETERS ? PARAMETER[v].fraction - m->shift : 0;
        for (int k = 0; k < 2; k++) {
            model_series *series = &m->series[k];
            const real batch = add(series->batch, from_fixed(k ? m->squares : m->sum, fraction * (k + 1)));
            series->total = add(series->total, batch);
            series->squared_batches = add(series->squared_batches, square(batch));
            series->weighted_batches = add(series->weighted_batches, mul(batch, length));
            series->batch = 0;
        }
        m->sum = m->squares = 0;
    }
    MONITOR.squared_sizes = add(MONITOR.squared_sizes, square(length));
    s->taken += batch_length(s);
    MONITOR.batches++;
    s->left = batch_length(s);
    compare_densities(s);

    int converged = has_seen_the_ridge(s);
    if (MONITOR.batches < FEWEST_BATCHES || s->taken < s->ess)
        return;
    for (int v = 0; v < PARAMETERS + MODEL_DERIVED && converged; v++)
        converged = !REQUIRED[v] || has_converged(s, v);
    /* A chain that is sure of itself and differs from the search gets until it has 16 times the draws. */
    const int alike = converged && is_as_expected(s);
    MONITOR.first_converged = alike ? 0 : converged && !MONITOR.first_converged ? s->taken : MONITOR.first_converged;
    s->status = is_too_coarse(s) ? MODEL_FORMAT_TOO_COARSE : alike ? MODEL_CONVERGED
                : MONITOR.first_converged && s->taken / 16 > MONITOR.first_converged ? MODEL_UNTRUSTED : MODEL_NOT_YET;
}
