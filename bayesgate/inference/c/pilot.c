/* ---- The pilot sample ----

   Each block is enumerated if it is small and discrete, and otherwise searched and weighed. That gives an estimate
   of each parameter's mean and sd, which the chains must later confirm, and a sample to fit the proposal to. No draw
   that is reported comes from here. */

/* A stratum with less relevance is not worth more work, nor a place of its own in the proposal. */
#define NEGLIGIBLE 0.002
/* The greatest block that a second search can cross in reasonable time. */
#define MOST_CROSSED 8
#define POOLED 12

/* A block's weighted states, stratum after stratum. */
typedef struct {
    const Block *block;
    Stratum *strata;
    double *values, *weights;
    double *extremity; /* of each state: its greatest squared standard score */
    int strata_count, count;
} Cloud;

/* Fill in the pilot's moments for the block's parameters, and each stratum's relevance. */
static void measure_cloud(Sampler *s, Cloud *c, int exact)
{
    const int d = c->block->size;
    c->extremity = ZEROS(double, c->count);
    for (int k = 0; k < c->strata_count; k++)
        c->strata[k].relevance = c->strata[k].share;
    for (int j = 0; j < d; j++) {
        const int p = c->block->members[j];
        const double *x = c->values + j, *w = c->weights;
        double mean = 0, variance = 0, kurtosis = 0, errors[2] = {0, 0};
        int heaviest = 0;
        for (int i = 0; i < c->count; i++)
            heaviest = w[i] > w[heaviest] ? i : heaviest;
        for (int i = 0; i < c->count; i++)
            mean += w[i] * (x[i * d] - x[heaviest * d]);
        mean += x[heaviest * d];
        for (int i = 0; i < c->count; i++)
            variance += w[i] * square(x[i * d] - mean);
        if (variance > 1e26 * square(real_max(1, s->machine.constants[s->program->model.unknowns[p].scale])))
            fail(s, BG_IMPROPER, p);
        const double scale = variance > 1e-200 ? 1 / sqrt(variance) : 0;
        for (int k = 0, i = 0; k < c->strata_count; k++) {
            Stratum *t = c->strata + k;
            double sums[2] = {0, 0}, squares[2] = {0, 0};
            for (const int end = i + t->count; i < end; i++) {
                const double z = w[i] ? (x[i * d] - mean) * scale : 0, excess = w[i] * (z * z - 1) / 2;
                c->extremity[i] = real_max(c->extremity[i], z * z), kurtosis += 2 * excess * (z * z - 1);
                sums[0] += excess, squares[0] += square(excess), sums[1] += w[i] * z, squares[1] += square(w[i] * z);
            }
            t->relevance = real_max(t->relevance, 2 * sums[0] + 2 * t->share);
            /* A population's members are related, and each stage of tempering blurs its mass. */
            for (int e = 0; e < 2; e++)
                errors[e] += t->tempered ? 12 * squares[e] + (0.05 + 0.02 * t->tempered) * square(sums[e]) : squares[e];
        }
        ((double *)s->pilot.means)[p] = mean, ((double *)s->pilot.sds)[p] = sqrt(variance);
        ((double *)s->pilot.kurtoses)[p] = kurtosis;
        ((double *)s->pilot.errors)[p] = exact ? 0 : sqrt(real_max(errors[0], errors[1]));
    }
}

/* Returns whether any stratum has mass. */
static int gather(Sampler *s, const Search *search, Stratum *strata, Cloud *c)
{
    const int d = search->size;
    double greatest = -REAL_INFINITY, total = 0, tangent;
    *c = (Cloud){BLOCK(search), strata, NULL, NULL, NULL, search->count + 1, 0};
    for (int k = 0; k < c->strata_count; k++)
        greatest = real_max(greatest, strata[k].log_mass), c->count += strata[k].count;
    if (!is_finite(greatest))
        return 0;
    for (int k = 0; k < c->strata_count; k++)
        total += strata[k].share = exp(strata[k].log_mass - greatest);
    c->values = TAKE(double, c->count * d), c->weights = TAKE(double, c->count);
    for (int k = 0, n = 0; k < c->strata_count; k++) {
        strata[k].share /= total;
        for (int i = 0; i < strata[k].count; i++, n++) {
            c->weights[n] = strata[k].share * strata[k].weights[i];
            for (int j = 0; j < d; j++) {
                const double value = c->weights[n] ? value_at(search, j, strata[k].points[i * d + j], &tangent) : 0;
                c->values[n * d + j] = j < c->block->reals ? value : floor(value);
            }
        }
    }
    measure_cloud(s, c, 0);
    return 1;
}

/* Fill the block's columns of the pilot. A state beyond three sds is taken more often, by its square, and no stratum
   that matters goes without enough states to fit to. */
static void draw_pilot(Sampler *s, const Cloud *c)
{
    Pilot *pilot = &s->pilot;
    const int d = c->block->size, parameters = s->program->model.parameters;
    double *tilted = TAKE(double, c->count), total = 0, effective = 0;
    int32_t *chosen = TAKE(int32_t, pilot->count), relevant = 0;
    for (int i = 0; i < c->count; i++)
        total += tilted[i] = c->weights[i] * real_max(1, c->extremity[i] / 9);
    for (int k = 0; k < c->strata_count; k++)
        relevant += c->strata[k].relevance > NEGLIGIBLE;
    for (int k = 0, first = 0; k < c->strata_count; first += c->strata[k++].count) {
        double own = 0;
        for (int i = first; i < first + c->strata[k].count; i++)
            own += tilted[i];
        const double least = c->strata[k].relevance > NEGLIGIBLE && !c->strata[k].is_shoulder
            ? total * real_min(0.02 + 0.002 * d, 0.4 / relevant) : 0;
        for (int i = first; i < first + c->strata[k].count && own < least; i++)
            tilted[i] *= least / own;
        effective += own > 0 ? square(own / total) / real_max(c->strata[k].effective, 1) : 0;
    }
    resample(&s->random, tilted, c->count, chosen, pilot->count);
    for (int n = 0; n < pilot->count; n++) {
        ((double *)pilot->weights)[n] *= c->weights[chosen[n]] / tilted[chosen[n]];
        for (int j = 0; j < d; j++)
            ((double *)pilot->states)[n * parameters + c->block->members[j]] = c->values[chosen[n] * d + j];
    }
    pilot->effective = real_min(pilot->effective, 1 / (effective + 0.3 / pilot->count));
    /* What the wide component owns is mostly the rim of a mode. */
    const Stratum *wide = c->strata + c->strata_count - 1;
    relevant -= wide->relevance > NEGLIGIBLE && (c->block->terrain != RUGGED || wide->relevance < 0.2);
    for (int k = 0; k < c->strata_count - 1; k++)
        relevant -= c->strata[k].is_shoulder && c->strata[k].relevance > NEGLIGIBLE;
    pilot->modes = relevant > pilot->modes ? relevant : pilot->modes;
}

/* Returns whether the block has so few states that all were weighed. */
static int enumerate(Sampler *s, const Block *block)
{
    const int d = block->size;
    Machine *m = &s->machine;
    double size = 1, greatest = -REAL_INFINITY, total = 0, nearest = REAL_INFINITY;
    int32_t unmet = -1;
    for (int j = 0; j < d; j++)
        size *= s->upper[block->members[j]] - s->lower[block->members[j]] + 1;
    if (block->reals || !(size <= MOST_ENUMERATED && size * (double)cost_of(m, block) <= 2e9))
        return 0;
    Stratum all = {.share = 1, .effective = 1e9};
    Cloud c = {block, &all, TAKE(double, (size_t)size * d), TAKE(double, size), NULL, 1, 0};
    for (int32_t first = 0; first < size; first += LANES) {
        const int lanes = size - first < LANES ? (int)size - first : LANES;
        for (int l = 0; l < lanes; l++)
            for (int32_t j = d - 1, rest = first + l; j >= 0; j--) {
                const int32_t p = block->members[j], values = (int32_t)(s->upper[p] - s->lower[p]) + 1;
                m->inputs[p * LANES + l] = s->lower[p] + rest % values, rest /= values;
            }
        run(m, block->routine, lanes);
        for (int l = 0; l < lanes; l++)
            if (m->distance[l] == 0 && is_finite(m->density[l])) {
                for (int j = 0; j < d; j++)
                    c.values[c.count * d + j] = m->inputs[block->members[j] * LANES + l];
                greatest = real_max(greatest, c.weights[c.count++] = m->density[l]);
            } else if (m->distance[l] && m->distance[l] < nearest) {
                nearest = m->distance[l], unmet = m->unmet[l];
            }
    }
    if (!c.count)
        fail(s, BG_NO_STATE, unmet);
    for (int i = 0; i < c.count; i++)
        total += c.weights[i] = exp(c.weights[i] - greatest);
    for (int i = 0; i < c.count; i++)
        c.weights[i] /= total;
    all.count = c.count;
    measure_cloud(s, &c, 1);
    if (d == s->program->model.parameters)
        s->pilot.listed = c.values, s->pilot.chances = c.weights, s->pilot.listed_count = c.count;
    draw_pilot(s, &c);
    return 1;
}

/* Climb from the point of a stratum that has most weight. Returns whether that led to a new mode that matters. */
static int finds_more(Search *search, const Stratum *t)
{
    const int d = search->size, before = search->count;
    int best = 0;
    for (int i = 0; i < t->count; i++)
        best = !t->facts[i].distance && (t->facts[best].distance || t->facts[i].ratio > t->facts[best].ratio) ? i
            : best;
    for (int j = 0; j < d; j++)
        search->winner[j] = t->points[best * d + j], search->winner[d + j] = 0;
    assess(search, search->winner, d, 1, 1, &search->best);
    search->outcome = SEARCH_RUNNING, search->base = -1, search->kind = ANYWHERE;
    for (begin_climb(search, NULL); !search->outcome;)
        search_step(search);
    return search->count > before;
}

static void refuse_if_unsettled(Sampler *s, const Search *search)
{
    if (search->outcome == SEARCH_IMPROPER || (search->outcome == SEARCH_RESTLESS && !s->hasty))
        fail(s, search->outcome == SEARCH_IMPROPER ? BG_IMPROPER : BG_RESTLESS, search->culprit);
}

/* Whether a stratum that matters has too few effective draws. A shoulder needs only as many as its relevance asks. */
static int is_uneven(const Stratum *t, double share)
{
    const int enough = t->is_shoulder && t->effective > 200 * t->relevance;
    return t->relevance > 5 * NEGLIGIBLE && t->effective < share * t->count && !enough;
}

/* Weigh all strata, refitting their components while that helps, and leave their states in `c`. */
static void weigh(Sampler *s, Search *search, Cloud *c)
{
    const int d = search->size, wide = search->count, full = s->pilot.count;
    const double cost = (double)cost_of(&s->machine, BLOCK(search));
    /* A costly density gets fewer draws, but never too few for a covariance. */
    const int affordable = (int)within(4e6 / cost, real_min(full, 384 + 64 * d), full);
    const int population = (int)within(1e6 / cost, real_min(1024, 128 + 8 * d), real_min(1024, affordable));
    const int lost = !wide || search->unfinished > search->round / 2;
    Stratum *strata = ZEROS(Stratum, wide + 1);
    char *top = s->top;
    strata[wide].is_shoulder = wide && !is_rugged(search) && !lost;
    for (int k = 0; k < wide; k++) {
        strata[k].relevance = real_min(1, MODE(search, k)[RELEVANCE]), strata[k].share = MODE(search, k)[SHARE];
        strata[k].is_shoulder = k != extreme_mode(search, SHARE, 1) && is_shoulder(search, MODE(search, k));
    }

    for (int pass = 0, uneven = 1; uneven; pass++) {
        s->top = top, uneven = 0;
        for (int k = 0; k <= wide; k++) {
            const double part = strata[k].share + real_min(0.1, strata[k].relevance);
            const int count = (int)within(affordable * part,
                                          strata[k].relevance > NEGLIGIBLE && k < wide && !strata[k].is_shoulder
                                              ? 128 + 32 * d : strata[k].relevance > NEGLIGIBLE / 10 ? 128 : 64,
                                                  affordable);
            draw_stratum(s, search, k, k == wide && lost ? 4 * population : count, strata + k);
        }
        const int possible = gather(s, search, strata, c);
        for (int k = 0; k < wide && possible && pass < (d > 32 ? 0 : d > 12 ? 2 : 4); k++)
            if (is_uneven(strata + k, 0.3))
                refit_component(s, search, k, strata + k), uneven = 1;
        for (int k = 0; k < wide && uneven; k++)
            reweigh(strata + k, 1);
    }

    int changed = 0;
    for (int k = 0; k <= wide; k++) {
        Stratum *t = strata + k;
        const int even = t->effective >= 0.2 * t->count || t->effective >= 150 + 10 * d ||
            (t->is_shoulder && !is_uneven(t, 0.2));
        const int doubted = k == wide ? lost || (d <= MOST_CROSSED && is_rugged(search) && !s->hasty)
                                      : MODE(search, k)[RELEVANCE] > 5 * NEGLIGIBLE;
        if (!even && (doubted || t->relevance > (k < wide ? 5 : d <= MOST_CROSSED ? 25 : 100) * NEGLIGIBLE)) {
            if (k == wide && !lost)
                draw_stratum(s, search, k, population, t);
            const int most = k == wide && !lost && t->relevance < 0.1 ? 64 + population / 8 : population;
            temper(s, search, k, t, t->count < most ? t->count : most), changed = 1;
        }
    }
    if ((changed || !c->values) && !gather(s, search, strata, c)) {
        int nearest = 0;
        for (int i = 0; i < strata[wide].count; i++)
            nearest = strata[wide].facts[i].distance < strata[wide].facts[nearest].distance ? i : nearest;
        assess(search, strata[wide].points + nearest * d, d, 1, 0, &search->best);
        fail(s, BG_NO_STATE, s->machine.distance[0] ? s->machine.unmet[0] : -1);
    }
}

static void search_block(Sampler *s, int b)
{
    const Block *block = s->program->model.blocks + b;
    const int d = block->size, capacity = block->terrain == CONCAVE ? 2 : MOST_MODES;
    Search search;
    Cloud c;
    attach(&search, &s->machine, block, capacity, TAKE(real, SEARCH_SIZE(d, capacity, LANES)));
    begin_mode_search(&search, random_bits(&s->random));
    search.patience /= s->hasty ? 64 : 1;
    while (!search.outcome)
        search_step(&search);
    refuse_if_unsettled(s, &search);
    if (is_crowded(&search))
        search.count = 0;
    s->is_plain &= has_one_peak(&search) && block->reals == d;
    copy_reals(s->peaks[b], greatest_mode(&search), MODE_SIZE(d));

    /* Weighing changes the components, and a further search needs the modes as they were. */
    real *peaks = TAKE(real, capacity * MODE_SIZE(d));
    char *top = s->top;
    for (int attempt = 0;; attempt++, s->top = top) {
        const int count = search.count;
        copy_reals(peaks, search.modes, count * MODE_SIZE(d));
        weigh(s, &search, &c);
        copy_reals(search.modes, peaks, count * MODE_SIZE(d));
        const Stratum *rest = c.strata + count;
        if (attempt == 3 || s->hasty || !count || rest->relevance < 25 * NEGLIGIBLE || !finds_more(&search, rest))
            break;
        refuse_if_unsettled(s, &search);
    }
    for (int k = 0; k < search.count && k < c.strata_count - 1 && !is_rugged(&search); k++)
        s->has_bent_tail |= MODE(&search, k)[RETURNS] >= IS_TAIL && c.strata[k].relevance > 0.05;
    for (int j = 0; j < block->reals && search.count && block->terrain != CONCAVE; j++) {
        const int p = block->members[j];
        const double far = far_variance(&search, j, s->pilot.sds[p]);
        ((double *)s->pilot.kurtoses)[p] += far > HEAVY_TAIL ? real_min(far, 1) * square(FAR_SDS) : 0;
    }
    draw_pilot(s, &c);
}

static void find_pilot(Sampler *s, int count)
{
    const Model *model = &s->program->model;
    const int parameters = model->parameters;
    double *weights = TAKE(double, count), *moments = TAKE(double, 4 * parameters), total = 0;
    s->pilot = (Pilot){TAKE(double, count * parameters), weights, NULL, NULL, moments, moments + parameters,
                       moments + 2 * parameters, moments + 3 * parameters, count, count, 0, 1, 0};
    for (int n = 0; n < count; n++)
        weights[n] = 1;
    s->is_plain = 1;
    for (int b = 0; b < model->block_count; b++) {
        char *top = s->top;
        if (enumerate(s, model->blocks + b))
            s->is_plain = 0;
        else
            search_block(s, b);
        s->top = s->pilot.listed ? s->top : top;
    }
    for (int n = 0; n < count; n++)
        total += weights[n];
    for (int n = 0; n < count; n++)
        weights[n] /= total;
    s->report.modes = s->pilot.modes;
}

/* Make the pilot's means and sds those of several, each from a search of its own. Its states stay. */
static void pool_pilots(Sampler *s)
{
    const Pilot first = s->pilot;
    const int parameters = s->program->model.parameters;
    char *bottom = s->top;
    double *shifts = ZEROS(double, 3 * parameters), *squares = shifts + parameters, *errors = squares + parameters;
    char *top = s->top;
    for (int n = 0; n < POOLED; n++, s->top = top) {
        if (n)
            find_pilot(s, first.count);
        for (int p = 0; p < parameters; p++) {
            const double shift = s->pilot.means[p] - first.means[p];
            shifts[p] += shift / POOLED, squares[p] += (square(s->pilot.sds[p]) + square(shift)) / POOLED;
            errors[p] += square(s->pilot.errors[p] / POOLED);
        }
    }
    for (int p = 0; p < parameters; p++) {
        ((double *)first.means)[p] += shifts[p], ((double *)first.sds)[p] = sqrt(squares[p] - square(shifts[p]));
        ((double *)first.errors)[p] = sqrt(errors[p]);
    }
    s->pilot = first, s->pilot.is_pooled = 1, s->report.modes = first.modes, s->top = bottom;
}
