/* ---- From data to a verdict ----

   The chains and the pilot estimate each mean and sd independently. Chains that have all missed a mode agree with
   each other, so they have converged only when they also agree with the pilot. */

#define ESS_PER_CHAIN 130 /* with fewer, R-hat exceeds its limit by chance */
#define JUDGED_ESS 4000
#define MOST_STILL_STEPS 2e6
#define ATTEMPTS 3
#define FAR_SCORE 6
#define MOST_MISSED 0.06 /* of a variance */
#define MOST_SHORTFALL 0.08 /* of an sd */
#define CHEAP_STEP 2000 /* nodes, of which a core evaluates about as many in a cycle */

static int is_required(const Sampler *s, int v)
{
    return v < s->program->model.parameters || s->program->required[v - s->program->model.parameters];
}

/* Only enumeration leaves an estimate with no error. */
static int is_constant(const Sampler *s, int p)
{
    return s->lower[p] == s->upper[p] || (s->pilot.errors[p] == 0 && s->pilot.sds[p] < 1e-6 && is_integer(s, p));
}

/* The effective draws that would give a parameter's sd this error, going by the pilot. */
static double draws_for_sd(const Sampler *s, int p, double error) { return s->pilot.kurtoses[p] / square(2 * error); }

static void derive(Sampler *s, size_t from)
{
    const Model *model = &s->program->model;
    Machine *m = &s->machine;
    for (size_t first = from; first < s->report.stride && model->derived; first += LANES) {
        const size_t lanes = s->report.stride - first < LANES ? s->report.stride - first : LANES;
        for (int p = 0; p < model->parameters; p++)
            memcpy(m->inputs + p * LANES, draws_of(s, p) + first, lanes * sizeof(double));
        run(m, model->derive, (int)lanes);
        for (int v = 0; v < model->derived; v++)
            memcpy(draws_of(s, model->parameters + v) + first, m->outputs + v * LANES, lanes * sizeof(double));
    }
}

/* Whether the engine's own sums can take over from the draws, once those have shown that the chains mix. */
static int has_sums(const Sampler *s)
{
    return s->engine->moments && !s->program->model.derived && !s->settings.draws;
}

/* The error of an sd that the draws themselves must reach. */
static double drawn_sd_error(const Sampler *s) { return (has_sums(s) ? 3 : 1) * MAX_SD_ERROR; }

static int disagrees(const Sampler *s, int p, double sd_error)
{
    const bg_summary *found = s->summaries + p;
    const double allowed = 0.03 + 4 *
        sqrt(square(s->pilot.errors[p]) + square(real_min(found->sd_error, sd_error)) + 1 / found->ess);
    return found->expected_sd > 0 && (fabs(log(found->sd / found->expected_sd)) > allowed ||
                                      fabs(found->mean - found->expected_mean) > allowed * found->expected_sd);
}

/* The share of a parameter's variance that the pilot has outside some range. */
static double variance_outside(const Sampler *s, int p, double low, double high)
{
    const Pilot *pilot = &s->pilot;
    double sum = 0;
    for (int i = 0; i < pilot->count; i++) {
        const double x = pilot->states[i * s->program->model.parameters + p];
        sum += x < low || x > high ? pilot->weights[i] * square(x - pilot->means[p]) : 0;
    }
    return sum / square(pilot->sds[p]);
}

/* Whether the chains follow a bent tail only slowly. Their errors then say little of what they have yet to see. */
static int lags_in_tail(const Sampler *s) { return s->has_bent_tail && s->memory > 2.5 && !s->report.warm; }

/* The log of how much wider the pilot finds a parameter than the chains do. */
static double shortfall(const Sampler *s, int p)
{
    return is_integer(s, p) ? -REAL_INFINITY : log(s->pilot.sds[p] / s->summaries[p].sd);
}

/* Whether much of a variance lies where under an eighth of the chains have been. They agree on a tail that they all
   miss, and the loss may be well within the pilot's own error. Rare modes would fail it, and so are left out. */
static int misses_tail(Sampler *s, int p)
{
    const size_t chains = (size_t)s->report.chains;
    const int short_of_pilot = s->pilot.modes == 1 &&
        s->summaries[p].sd * (1 + 2 * s->summaries[p].sd_error) < (1 - MOST_MISSED / 2) * s->pilot.sds[p];
    if (s->report.warm || is_integer(s, p) || !(short_of_pilot || lags_in_tail(s)))
        return 0;
    if (lags_in_tail(s) && shortfall(s, p) > MOST_SHORTFALL / 4 + 2 * s->pilot.errors[p])
        return 1;
    const double *x = draws_of(s, p);
    double lowest[MAX_CHAINS], highest[MAX_CHAINS];
    memcpy(lowest, x, chains * sizeof *x), memcpy(highest, x, chains * sizeof *x);
    for (size_t first = chains; first < s->report.stride; first += chains)
        for (size_t c = 0; c < chains; c++)
            lowest[c] = real_min(lowest[c], x[first + c]), highest[c] = real_max(highest[c], x[first + c]);
    const size_t few = (chains - 1) / 8;
    return variance_outside(s, p, select_rank(lowest, chains, few), select_rank(highest, chains, chains - 1 - few)) >
        MOST_MISSED;
}

/* Summarise a value, and return by what factor the draws must grow before it has converged. */
static double judge(Sampler *s, int v, double ess)
{
    const int parameter = v < s->program->model.parameters;
    bg_summary *found = s->summaries + v;
    double factors[5] = {0}, most = 0;
    summarise(s, draws_of(s, v), (size_t)s->report.draws, (size_t)s->report.chains, found);
    found->expected_mean = parameter ? s->pilot.means[v] : REAL_NAN,
        found->expected_sd = parameter ? s->pilot.sds[v] : REAL_NAN;
    found->failings = 0;
    if (!is_finite(found->mean))
        return found->failings = BG_UNDEFINED, 0;
    if (found->sd == 0)
        return !parameter || is_constant(s, v) ? 0 : (found->failings = BG_STILL, REAL_INFINITY);
    if (!is_finite(found->ess + found->sd_error))
        return found->failings = BG_UNKNOWN, 8;
    factors[0] = ess / found->ess;
    factors[1] = (found->r_hat - 1) / (MAX_R_HAT - 1);
    factors[2] = square(found->sd_error / drawn_sd_error(s));
    if (parameter) {
        factors[3] = real_max(draws_for_sd(s, v, 1.5 * drawn_sd_error(s)) / found->ess, 2 * misses_tail(s, v));
        factors[4] = 3 * disagrees(s, v, drawn_sd_error(s));
    }
    for (int k = 0; k < 5; k++)
        found->failings |= factors[k] > 1 ? BG_LOW_ESS << k : 0, most = real_max(most, factors[k]);
    return most;
}

/* Importance sampling seldom reaches the corner where a ridge meets a bound. So if converged chains find one smooth
   mode to be wider than the pilot did, the pilot's error is taken to be as much. Returns whether that is news. */
static int doubt_pilot(Sampler *s)
{
    const Model *model = &s->program->model;
    double *errors = (double *)s->pilot.errors;
    int doubted = 0;
    for (const Block *block = model->blocks; block < model->blocks + model->block_count; block++) {
        double excess = 0;
        if (block->terrain == RUGGED || block->reals < block->size || s->pilot.modes > 1 || s->report.warm)
            continue;
        for (int j = 0; j < block->size; j++)
            excess = real_max(excess, log(s->summaries[block->members[j]].sd / s->pilot.sds[block->members[j]]));
        for (int j = 0; j < block->size; j++)
            if (errors[block->members[j]] < excess)
                errors[block->members[j]] = excess, doubted = 1;
    }
    return doubted;
}

/* Whether the pilot is too rough to show that such chains have not fallen short. Only very slow ones hide so much
   from their own errors, and beside their steps more pilots cost little. */
static int needs_better_pilot(const Sampler *s)
{
    int unsure = 0;
    for (int p = 0; p < s->program->model.parameters; p++)
        unsure |= shortfall(s, p) + 2 * s->pilot.errors[p] > MOST_SHORTFALL;
    return unsure && lags_in_tail(s) && s->memory > 32 && !s->pilot.is_pooled;
}

/* Whether it is the chains that hold up an sd, and not merely a rare value or a long tail. */
static int mixes_badly(const Sampler *s)
{
    for (int p = 0; p < s->program->model.parameters; p++)
        if (s->summaries[p].ess < (double)s->report.stride * s->report.thin / s->memory / 2)
            return 1;
    return 0;
}

/* Among several modes, the memory may be that of one chain which began in a rare one and stalled there under the
   last proposal. The draws are then so far apart that each is as good as independent. */
static int is_overthinned(const Sampler *s)
{
    int apart = !s->settings.thin && s->pilot.modes > 1 && s->report.draws >= 64;
    for (int p = 0; p < s->program->model.parameters; p++)
        apart &= s->summaries[p].ess > 0.75 * (double)s->report.stride;
    return apart;
}

/* Whether draws crowd the edge of what can be proposed, so that mass may lie beyond it. */
static int strays(Sampler *s)
{
    const bg_program *program = s->program;
    char *top = s->top;
    double *scores = TAKE(double, program->axis_count);
    int count = 1, far = program->axis_count;
    /* Nearly always a glance finds none at all. */
    for (int most = s->report.stride < 4000 ? 57 : 400; most <= 20000 && far; most *= 7) {
        const double *states = some_draws(s, most, &count);
        far = 0;
        for (int i = 0; i < count; i++) {
            double greatest = 0;
            scores_of(s, states + i * program->model.parameters, scores);
            for (int j = 0; j < program->axis_count; j++)
                greatest = real_max(greatest, fabs(scores[j]));
            far += greatest > FAR_SCORE;
        }
    }
    s->top = top;
    return far > 0.002 * count;
}

/* How many more draws each chain may take. */
static int32_t spare_draws(const Sampler *s)
{
    const double steps = (s->step_limit - (double)s->report.steps) / s->report.chains / s->report.thin;
    return (int32_t)within(steps, 0, s->room - s->report.draws);
}

static void extend(Sampler *s, int32_t warmup, int32_t draws)
{
    const size_t had = s->report.stride;
    if (draw_more(s, warmup, draws, s->report.thin))
        fail(s, BG_STRANDED, 0);
    derive(s, had);
}

/* The effective draws for a first look. A long run is worth a short one first, to see whether the proposal will do. */
static double goal_of(const Sampler *s, double ess)
{
    double goal = real_max(ess, ESS_PER_CHAIN * s->report.chains);
    for (int p = 0; p < s->program->model.parameters; p++)
        goal = real_max(goal, real_min(draws_for_sd(s, p, drawn_sd_error(s)), 4 * ESS_PER_CHAIN * s->report.chains));
    return goal;
}

/* Draw under one proposal until done. Unless this is the `last` attempt, return 0 if it needs a better fit. */
static int converge(Sampler *s, double ess, int last)
{
    const bg_settings *settings = &s->settings;
    const Model *model = &s->program->model;
    bg_report *report = &s->report;
    const int values = model->parameters + model->derived;
    double enough = 0;
    int disagreements = 0;
    /* Where the settings could be meant to repeat a core's draws, the CPU thins as a core must. */
    const int least_thin = s->engine->on_cpu && !settings->chains && !settings->draws ? 1 : s->program->least_thin;
    /* Beside a core, the host takes longer over a draw than the core over a step. */
    const int sparing = has_sums(s) && ess == settings->ess && s->step_cost < CHEAP_STEP;
    const double apart = sparing ? 1 + s->memory : s->memory / 2;
    report->thin = settings->thin ? settings->thin : (int32_t)within(apart, least_thin, 0xFFFF);
    const double draws_each = 1 + (s->memory - 1) / report->thin / (report->thin > s->memory ? 2 : 1);
    const double planned = 2 * ceil(0.61 * goal_of(s, ess) / report->chains * draws_each);
    forget_draws(s);
    /* A run that cannot converge shows that in a small part of its time. */
    const double first_look = real_min(spare_draws(s),
                                       s->engine->patience / s->step_cost / 64 / report->chains / report->thin);
    extend(s, settings->warmup < 0 ? (int32_t)ceil(8 * s->memory) : settings->warmup,
           settings->draws ? settings->draws
               : (int32_t)real_max(real_min(16, s->room), real_min(planned, first_look)));
    for (;;) {
        const double have = report->draws;
        double factor = 0, any = 0;
        int failings = 0;
        for (int v = 0; v < values; v++) {
            const double own = judge(s, v, ess);
            any = real_max(any, own), factor = is_required(s, v) ? real_max(factor, own) : factor;
            failings |= is_required(s, v) ? s->summaries[v].failings : 0;
        }
        if (settings->draws)
            return 1;
        if (factor <= 1 && needs_better_pilot(s)) {
            pool_pilots(s);
            continue;
        }
        if (failings == BG_DISAGREES && disagreements && doubt_pilot(s))
            continue;
        disagreements += failings & BG_DISAGREES && factor <= 3;
        if (!last && (strays(s) || disagreements > 1 || (factor > 4 && mixes_badly(s))))
            return 0;
        if (factor > 4 && !sparing && report->thin >= 16 * least_thin && is_overthinned(s))
            return s->memory = report->thin / 4.0, converge(s, ess, last);
        if (factor <= 1) {
            /* A derived value may have no variance at all, so it gets only so much more time. */
            enough = enough ? enough : have, factor = any;
            if (factor <= 1 || have * factor > 16 * enough || !spare_draws(s))
                break;
        } else if (!spare_draws(s) || disagreements > 3 ||
                   (((double)report->stride * report->thin >= MOST_STILL_STEPS ||
                     (failings & BG_RARE_STATES && !(failings & BG_HIGH_R_HAT))) &&
                    have * factor > 2 * (have + spare_draws(s)))) {
            fail(s, BG_NOT_CONVERGED, 0);
        }
        extend(s, 0, (int32_t)real_min(ceil(have * (within(1.15 * factor, 1.25, 16) - 1)), spare_draws(s)));
    }
    if (last && strays(s))
        fail(s, BG_BEYOND_PROPOSAL, 0);
    return 1;
}

static void demand_precision(Sampler *s)
{
    if (s->report.rounding_error > MAX_ERROR || s->report.coarsest_step > MAX_STEP)
        fail(s, BG_TOO_COARSE, 0);
    if (s->report.cut_off > MAX_LOST)
        fail(s, BG_CUT_OFF, 0);
}

/* A long run may find tails that the pilot did not. Draws must not crowd the far half of the way from the pilot to
   where a format ends, and if any proposal overflowed, the density is checked again at the draws. */
static void check_reach(Sampler *s)
{
    const bg_program *program = s->program;
    const Pilot *pilot = &s->pilot;
    const int parameters = program->model.parameters;
    char *top = s->top;
    double crowded = 0;
    int beyond = 0, count;
    for (int p = 0; p < parameters; p++) {
        const double *x = draws_of(s, p), unit = program->values[p].unit, mean = s->summaries[p].mean;
        const double low = (double)program->values[p].low * unit, high = (double)program->values[p].high * unit;
        double least = pilot->states[p], most = least, part = 0, lowest, highest;
        if (low - 2 * unit <= s->lower[p] && high + 2 * unit >= s->upper[p] && !s->report.overflows)
            continue;
        for (int i = 0; i < pilot->count; i++)
            least = real_min(least, pilot->states[i * parameters + p]),
                most = real_max(most, pilot->states[i * parameters + p]);
        const double below_this = low - 2 * unit > s->lower[p] ? (low + least) / 2 : -REAL_INFINITY;
        const double above_this = high + 2 * unit < s->upper[p] ? (high + most) / 2 : REAL_INFINITY;
        mean_and_extent(x, s->report.stride, &lowest, &highest);
        for (size_t i = 0; i < s->report.stride && (lowest < below_this || highest > above_this); i++)
            part += x[i] < below_this || x[i] > above_this ? square(x[i] - mean) : 0;
        crowded = real_max(crowded, part / (square(s->summaries[p].sd) * (double)s->report.stride + 1e-300));
        beyond |= lowest < 2 * least - most || highest > 2 * most - least;
    }
    if (s->report.overflows && beyond) {
        const double *states = some_draws(s, 2048, &count);
        measure_precision(s, states, NULL, count, (int)within(2e6 / s->step_cost, real_min(64, count), count));
    }
    s->report.cut_off = real_max(s->report.cut_off, crowded);
    s->top = top;
}

/* Take the rest of the effective sample size in the engine's own sums, at the rate that the draws have shown. */
static void add_moments(Sampler *s)
{
    const int parameters = s->program->model.parameters;
    const double steps = (double)s->report.stride * s->report.thin;
    double *means = TAKE(double, 2 * parameters), *variances = means + parameters, factor = 1;
    for (int p = 0; p < parameters; p++) {
        const double wanted = real_max(s->settings.ess, draws_for_sd(s, p, 1.5 * MAX_SD_ERROR));
        factor = real_max(real_max(factor, wanted / s->summaries[p].ess),
                          square(s->summaries[p].sd_error / MAX_SD_ERROR));
    }
    const double more = ceil(steps * (factor - 1)), share = more / (steps + more);
    if (!more)
        return;
    /* A long way is worth all the engine's chains. They begin at draws, and so need no warm-up. */
    if (factor > 2 && !s->settings.chains && s->engine->chains > s->running) {
        int count;
        const double *states = some_draws(s, 2 * s->engine->chains, &count);
        start_at(s, states, count < s->engine->chains ? count : s->engine->chains);
    }
    if (more >= 0x1p32 || s->engine->moments(s->engine->context, (int32_t)ceil(more / s->running), means, variances))
        fail(s, BG_ENGINE_FAILED, 0);
    s->report.steps += (int64_t)more;
    for (int p = 0; p < parameters; p++) {
        bg_summary *found = s->summaries + p;
        const double unit = s->program->values[p].unit, shift = means[p] * unit - found->mean;
        const double sd = sqrt((1 - share) * square(found->sd) + share * variances[p] * unit * unit + share *
                               (1 - share) * shift * shift);
        const int changed = fabs(shift) > (0.02 + 5 / sqrt(found->ess * share)) * sd ||
            fabs(sd - found->sd) > 5 * real_max(found->sd_error, MAX_SD_ERROR) * sd;
        found->mean += share * shift, found->sd = sd, found->ess /= 1 - share, found->sd_error *= sqrt(1 - share);
        if (changed || disagrees(s, p, MAX_SD_ERROR))
            found->failings = BG_DISAGREES, fail(s, BG_NOT_CONVERGED, 0);
    }
}

/* More states make for a better fit, which pays in a longer run, and are needed to tell modes apart. */
static int pilot_size(const Sampler *s, double ess)
{
    const Model *model = &s->program->model;
    int size = (int)within(ess / 8, s->engine->moments ? 512 : 1024, 2048) + 16 * model->parameters;
    for (int b = 0; b < model->block_count; b++)
        if (model->blocks[b].terrain == RUGGED && (model->block_count > 1 || model->blocks[b].reals))
            size = (int)real_max(size, within(4096 + 256 * (model->blocks[b].size - 4), 4096, 12288));
    return size;
}

/* Make room for the draws. With its sums to fall back on, an engine runs no more chains than the judged draws need. */
static void prepare_chains(Sampler *s, double ess)
{
    const bg_engine *engine = s->engine;
    const Model *model = &s->program->model;
    const int values = model->parameters + model->derived;
    const int usual = (int)real_min(engine->chains, engine->moments ? real_max(8, ess / ESS_PER_CHAIN) : MAX_CHAINS);
    const int chains = s->report.chains = s->settings.chains ? s->settings.chains : usual;
    s->step_cost = step_cost(s), s->step_limit = engine->patience / s->step_cost;
    s->standing = TAKE(double, chains * model->parameters), s->draws = TAKE(double, 0);
    s->report.values = s->draws;
    for (int c = 0; c < chains; c++)
        stand_at_pilot(s, c, c % s->pilot.count);
    const double bytes = (double)(s->end - s->top), most = real_min(MAX_VALUES / values, bytes / (8 * values + 8));
    s->room = (int32_t)(real_max(bytes / (8 * values + 44) - 2048,
                                 real_min(most, (bytes - DIAGNOSTIC_BYTES(most)) / (8 * values))) / chains);
    s->room = (int32_t)real_min(s->room, MAX_VALUES / values / chains);
    if (s->room < (s->settings.draws ? s->settings.draws : MIN_DRAWS))
        fail(s, BG_NO_ROOM, s->room);
}

static void conclude_run(Sampler *s, double cut_variance)
{
    check_reach(s);
    s->report.cut_off = real_max(s->report.cut_off, cut_variance);
    if (!s->settings.draws)
        demand_precision(s);
    if (has_sums(s))
        add_moments(s);
    for (int v = 0; v < s->program->model.parameters + s->program->model.derived; v++)
        if (is_required(s, v) && (s->summaries[v].failings || s->report.cut_off > MAX_LOST))
            fail(s, BG_UNFINISHED, v);
}

static void start_cold(Sampler *s, const bg_array *data, double ess)
{
    forget_all(s);
    take_data(s, data);
    find_pilot(s, pilot_size(s, ess));
    measure_at_pilot(s, 0);
    /* With a fixed number of draws, a far tail that is cut off spoils only the mean and sd, which then count as
       unfinished. It must not hold much of the mass. */
    const double cut_variance = s->settings.draws ? s->report.cut_off : 0;
    s->report.cut_off = s->settings.draws ? s->cut_mass : s->report.cut_off;
    demand_precision(s);
    fit_proposal(s, s->pilot.states, s->pilot.count, s->pilot.effective);

    char *kept = reserve_stream(s);
    prepare_chains(s, ess);
    warm_up(s, ess);
    for (int attempt = 1; !converge(s, ess, attempt == ATTEMPTS); attempt++)
        learn(s, s->report.thin);
    conclude_run(s, cut_variance);
    s->stream.top = kept;
}

/* It fails with BG_NOT_CONVERGED wherever these data call for a cold start. */
static void start_warm(Sampler *s, const bg_array *data, double ess)
{
    s->top = s->stream.top;
    if (!s->stream.has_begun && !begin_stream(s))
        fail(s, BG_NOT_CONVERGED, 0);
    take_data(s, data);
    if (!follow_peaks(s))
        fail(s, BG_NOT_CONVERGED, 0);
    s->report.warm = s->report.modes = 1;
    prepare_chains(s, ess);
    s->step_limit = real_min(s->step_limit, 4 * s->memory * real_max(goal_of(s, ess), 2 * JUDGED_ESS));
    if (!converge(s, ess, 0))
        fail(s, BG_NOT_CONVERGED, 0);
    /* The formats suited a posterior of this width, so only their reach is in doubt. */
    if (s->report.overflows)
        measure_at_pilot(s, 0);
    conclude_run(s, 0);
}

static bg_status try_start(Sampler *s, void (*start)(Sampler *, const bg_array *, double), const bg_array *data)
{
    ATTEMPT(s, start(s, data, has_sums(s) ? real_min(s->settings.ess, JUDGED_ESS) : s->settings.ess));
}

bg_status bg_sample(bg_sampler *s, const bg_engine *engine, const bg_array *data, const bg_settings *settings)
{
    s->engine = engine, s->settings = *settings, s->random = settings->seed, s->hasty = 0;
    if (settings->warm && !settings->draws && s->stream.top &&
        (try_start(s, start_warm, data) == BG_CONVERGED || s->status == BG_ENGINE_FAILED))
        return s->status;
    return try_start(s, start_cold, data);
}

const bg_report *bg_report_of(const bg_sampler *s) { return &s->report; }
const bg_summary *bg_summary_of(const bg_sampler *s, int32_t value) { return s->summaries + value; }

double bg_quantile(bg_sampler *s, int32_t value, double share)
{
    const size_t count = s->report.stride;
    double *spare = (double *)(s->top + (-(uintptr_t)s->top & 7));
    if (!count || (size_t)(s->end - s->top) / 8 <= count || !is_finite(s->summaries[value].mean))
        return REAL_NAN;
    if (value < s->program->model.parameters && is_integer(s, value) && s->upper[value] - s->lower[value] == 1) {
        const double mean = s->summaries[value].mean; /* It says how often each of the two values is taken. */
        return share < s->upper[value] - mean || mean == s->lower[value] ? s->lower[value] : s->upper[value];
    }
    return find_rank(draws_of(s, value), count, (size_t)within(share * (double)count, 0, (double)(count - 1)), spare);
}

const char *bg_explain(bg_status status)
{
    static const char *const TEXTS[] = {
        "converged",
        "these draws have not converged",
        "a datum, or its length, is outside its declared bounds",
        "the program makes these data impossible",
        "no value of a parameter meets all its bounds",
        "no state was found that meets all the conditions",
        "the posterior is improper",
        "the search kept finding new modes",
        "the data do not fit the formats: build with data like them",
        "the formats are too coarse for this posterior: build with data like these",
        "the formats cut off part of this posterior: build with data like these",
        "some chains found no possible state",
        "the posterior reaches further than the proposal can follow",
        "convergence is out of reach",
        "the sampler's memory is too small",
        "the engine failed",
    };
    return (size_t)status < sizeof TEXTS / sizeof *TEXTS ? TEXTS[status] : "unknown";
}
