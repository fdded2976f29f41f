/* ---- Fitting the proposal to a sample ----

   `bayesgate.inference.layout` describes the proposal. Values here are in the units of their axes. */

#define MIDDLE (SEGMENTS / 2)
#define OUTLIER 5 /* these two in sds across a ridge */
#define WITHIN_REACH 3
#define CORNER_BONUS 0.3 /* in nats, for knots on a line */
#define SCORE_STEP (2.0 * SCORE_LIMIT / SEGMENTS)

/* The states that one shape is fitted to. */
typedef struct {
    const double *offsets; /* [axis][count], from the shape's centres */
    const char *active;    /* for each axis, whether it is being fitted */
    int count;
    double effective;
} Sample;

/* Knots for one axis, the states' scores under them, and the mean log density that this map gives them. */
typedef struct {
    double knots[KNOTS], *scores, log_slope;
} Marginal;

/* The segment of increasing knots that x lies in, or the nearest. */
HOT int segment_of(const double *knots, int segments, double x)
{
    int segment = 0;
    for (int stride = segments / 2; stride; stride /= 2)
        segment += knots[segment + stride] <= x ? stride : 0;
    return segment;
}

/* Keep `known` knots on each side of the middle. Further out, segments grow ever faster, up to the ends. */
static void finish_marginal(Marginal *m, int known, const double *x, int count, const double *ends, double penalty)
{
    const int last = 2 * known - 1;
    double *inner = m->knots + MIDDLE - known, plain[SEGMENTS], widths[SEGMENTS], inverses[SEGMENTS];
    int32_t counts[SEGMENTS] = {0};
    for (int k = 0; k <= last; k++)
        plain[k] = inner[k + 1] - inner[k];
    /* Chains that stood still give equal draws, and a segment without width could never be proposed. */
    for (int k = 0; k <= last; k++)
        widths[k] = real_max(1, real_max(plain[k],
                                         0.25 * real_min(plain[k ? k - 1 : last], plain[k < last ? k + 1 : 0])));
    for (int k = known; k <= last; k++)
        inner[k + 1] = inner[k] + widths[k], inner[last - k] = inner[last - k + 1] - widths[last - k];
    const double least = 0.25 * select_rank(plain, (size_t)last + 1, (size_t)known);
    double down = real_max(real_max((widths[0] + widths[1] + widths[2]) / 3, widths[0]), least);
    double up = real_max(real_max((widths[last] + widths[last - 1] + widths[last - 2]) / 3, widths[last]), least);
    for (int k = known; k < MIDDLE; k++) {
        const double growth = 1.1 + 0.1 * (k - known);
        m->knots[MIDDLE - k - 1] = m->knots[MIDDLE - k] - (down *= growth);
        m->knots[MIDDLE + k + 1] = m->knots[MIDDLE + k] + (up *= growth);
    }
    for (int k = 0; k < KNOTS; k++)
        m->knots[k] = k % SEGMENTS ? nearest(within(m->knots[k], ends[0], ends[1])) : ends[k > 0];

    for (int k = 0; k < SEGMENTS; k++)
        inverses[k] = 1 / real_max(m->knots[k + 1] - m->knots[k], 0.5);
    for (int i = 0; i < count; i++) {
        const int k = segment_of(m->knots, SEGMENTS, x[i]);
        m->scores[i] = SCORE_STEP * (k - MIDDLE + within((x[i] - m->knots[k]) * inverses[k], 0, 1)), counts[k]++;
    }
    m->log_slope = -penalty;
    for (int k = 0; k < SEGMENTS; k++)
        m->log_slope += counts[k] ? counts[k] * log(inverses[k]) / count : 0;
}

/* Two fits of one axis: pair[1] has its knots on a line, and pair[0] is the better of that and one with its knots at
   the states' quantiles. */
static void fit_marginal(Sampler *s, const double *x, const Sample *sample, const double *ends, Marginal *pair)
{
    const int count = sample->count;
    Marginal *curve = pair, *line = pair + 1;
    curve->scores = TAKE(double, count), line->scores = TAKE(double, count);
    char *top = s->top;
    int32_t *order = TAKE(int32_t, count), ranks[KNOTS];
    double sd, mean = mean_and_sd(x, count, &sd), *knots = curve->knots;
    int known = 4;
    for (int k = 0; k < KNOTS; k++)
        line->knots[k] = mean + (1.01 + 1 / sqrt(sample->effective)) * real_max(sd, 2) * SCORE_STEP * (k - MIDDLE);
    finish_marginal(line, MOST_KNOWN, x, count, ends, 0);

    while (known < MIDDLE - 1 && SHARES[MIDDLE - known - 1] * sample->effective >= 4)
        known++;
    for (int i = 0; i < count; i++)
        order[i] = i;
    sort_positions(x, order, count, TAKE(int32_t, 2 * count));
    for (int k = MIDDLE - known; k <= MIDDLE + known; k++) {
        const double place = within(SHARES[k] * count - 0.5, 0, count - 1.000001);
        ranks[k] = (int32_t)place;
        knots[k] = x[order[ranks[k]]] + (place - ranks[k]) * (x[order[ranks[k] + 1]] - x[order[ranks[k]]]);
    }
    /* A gap between modes gets a segment of its own. Flanks that shared it would seldom be proposed. */
    for (int k = MIDDLE - known + 1; k < MIDDLE + known - 1; k++) {
        const double width = knots[k + 1] - knots[k], before = knots[k] - knots[k - 1],
            after = knots[k + 2] - knots[k + 1];
        for (int i = ranks[k]; i <= ranks[k + 1] && width > 8 * real_max(before, after); i++)
            if (x[order[i + 1]] - x[order[i]] > width / 2) {
                knots[k] = x[order[i]] + before, knots[k + 1] = x[order[i + 1]] - after;
                break;
            }
    }
    finish_marginal(curve, known, x, count, ends, 0.002 + 2 * known / sample->effective);
    if (line->log_slope - 0.5 * inner_product(line->scores, line->scores, (size_t)count) / count >=
        curve->log_slope - 0.5 * inner_product(curve->scores, curve->scores, (size_t)count) / count)
        *curve = *line;
    s->top = top;
}

/* The factor that gives some scores their correlations. Returns their mean log density under it. `inflation` gets
   each axis's variance over that given all the others. */
static double fit_factor(Sampler *s, const Marginal **chosen, const Sample *sample, double *factor, double *inflation)
{
    const int axes = s->program->axis_count, hubs = s->program->hubs, width = hubs + 1, count = sample->count;
    char *top = s->top;
    double *means = TAKE(double, axes), *sds = TAKE(double, axes), *plain = ZEROS(double, axes * width);
    double *slopes = TAKE(double, hubs), *white = TAKE(double, (size_t)width * count), score = 0;
    for (int j = 0; j < axes; j++) {
        if (!sample->active[j])
            continue;
        const int used = j < hubs ? j : hubs;
        const double *scores = chosen[j]->scores;
        double *loadings = plain + j * width, *row = factor + j * width, *restrict own = white + used * count;
        int mixed = 0;
        means[j] = mean_and_sd(scores, count, sds + j), sds[j] += 1e-100;
        for (int k = 0; k < used; k++) {
            if (s->program->axes[k].block != s->program->axes[j].block)
                continue;
            mixed++;
            const double covariance = inner_product(scores, chosen[k]->scores,
                                                    (size_t)count) / count - means[j] * means[k];
            loadings[k] = (covariance / (sds[j] * sds[k]) - inner_product(loadings, plain + k * width, (size_t)k)) /
                plain[k * width + hubs];
        }
        const double rest = real_max(1 - inner_product(loadings, loadings, (size_t)used), 1e-9);
        loadings[hubs] = sqrt(rest), inflation[j] = 1 / rest;
        for (int k = used - 1; k >= 0; k--) {
            slopes[k] = loadings[k];
            for (int i = k + 1; i < used; i++)
                slopes[k] -= slopes[i] * plain[i * width + k];
            slopes[k] /= plain[k * width + hubs], inflation[k] += square(slopes[k]) / rest;
        }
        /* A regression on few draws leaves too little residual, and has entries that are only noise. Each row follows
           those above as they were amended, since a narrow ridge would feel the difference. */
        row[hubs] = real_max(4, rint(FACTOR_ONE * real_min(1, sqrt(rest * (1 + 2 * mixed / sample->effective)))));
        memcpy(own, scores, (size_t)count * sizeof *own);
        for (int k = 0; k < used; k++) {
            double entry = slopes[k] * factor[k * width + hubs];
            for (int i = k + 1; i < used; i++)
                entry += slopes[i] * factor[i * width + k];
            row[k] = square(entry / FACTOR_ONE) < 2 * rest / sample->effective ? 0
                : rint(within(entry, -FACTOR_ONE, FACTOR_ONE));
            const double *restrict earlier = white + k * count, part = row[k] / FACTOR_ONE;
            for (int i = 0; i < (row[k] ? count : 0); i++)
                own[i] -= part * earlier[i];
        }
        if (s->has_bent_tail) { /* The tail has bent away from the ridge, which is widened to take it in. */
            double low, high;
            mean_and_extent(own, (size_t)count, &low, &high);
            const double farthest = FACTOR_ONE * real_max(-low, high);
            if (farthest > OUTLIER * row[hubs])
                row[hubs] = rint(real_min(farthest / WITHIN_REACH, FACTOR_ONE));
        }
        const double inverse = FACTOR_ONE / row[hubs];
        for (int i = 0; i < count; i++)
            own[i] *= inverse;
        score += chosen[j]->log_slope + log(inverse) - 0.5 * inner_product(own, own, (size_t)count) / count;
    }
    s->top = top;
    return score;
}

/* The log of each value's distance from the median, held clear of minus infinity. */
void bg_log_spreads(const double *x, int32_t count, double *logs)
{
    const int some = count < 255 ? count : 255;
    double total = 0;
    for (int i = 0; i < some; i++)
        logs[i] = x[i * (count / some)];
    const double median = select_rank(logs, (size_t)some, (size_t)some / 2);
    for (int i = 0; i < count; i++)
        total += logs[i] = fabs(x[i] - median);
    for (int i = 0; i < count; i++)
        logs[i] = lane_log(logs[i] + 0.05 * total / count + 1e-300);
}

/* A gain that is a power of the first axis's height above its lower bound. Returns how many axes the states show to
   have it. An axis along which the region has an end must keep to that, and so gets none. */
static int fit_gain(Sampler *s, const Sample *sample, const Shape *shape, const double *knots, double *gains,
                    int32_t *gained)
{
    const Axis *first = s->program->axes;
    const int axes = s->program->axis_count, count = sample->count;
    const double floor = ldexp(s->lower[first->parameter], first->fraction) - shape->centres[0];
    double *seen = TAKE(double, count), *logs = TAKE(double, count), *slopes = TAKE(double, axes), steepest = 0,
        total = 0, sd, low, high, most = -REAL_INFINITY;
    int number = 0;
    for (int i = 0; i < count; i++)
        seen[i] = is_finite(floor) ? log(real_max(sample->offsets[i] - floor, 0.5)) : sample->offsets[i];
    const double mean = mean_and_sd(seen, count, &sd);
    for (int i = 0; i < count; i++)
        seen[i] -= mean;
    for (int j = 0; j < axes; j++) {
        slopes[j] = 0; /* how much the log of its spread grows for an sd of what is seen */
        if (j && first[j].block == first->block && !is_finite(shape->box[2 * j]) && !is_finite(shape->box[2 * j + 1])) {
            bg_log_spreads(sample->offsets + j * count, count, logs);
            slopes[j] = inner_product(seen, logs, (size_t)count) / (count * sd + 1e-300);
        }
        steepest = fabs(slopes[j]) > fabs(steepest) ? slopes[j] : steepest;
    }
    if (fabs(steepest) < 0.05 + 3 / sqrt(sample->effective))
        return 0;
    for (int j = 0; j < axes; j++)
        if ((gained[j] = slopes[j] / steepest > 0.5))
            number++, total += slopes[j];
    mean_and_extent(seen, (size_t)count, &low, &high);
    for (int k = 0; k < SEGMENTS; k++) {
        const double middle = (knots[k] + knots[k + 1]) / 2,
            feature = is_finite(floor) ? log(real_max(middle - floor, 0.5)) : middle;
        most = real_max(most, gains[k] = 1.1 * total / number * within(feature - mean, low - sd, high + sd) / sd);
    }
    for (int k = 0; k < SEGMENTS; k++)
        gains[k] = rint(GAIN_ONE * exp(real_max(gains[k] - most, -real_min(7, 400.0 / number))));
    return number;
}

/* Knots reach from a shape's centre to its region's ends or the parameter's bounds, or else well beyond its format. */
static void find_ends(const Sampler *s, const Shape *shape, int j, double *ends)
{
    const Axis *axis = s->program->axes + j;
    const int p = axis->parameter;
    const double span = (double)(axis->high - axis->low + 1), scale = power_of_two(axis->fraction);
    ends[0] = real_max(floor(s->lower[p] * scale), shape->box[2 * j]);
    ends[1] = real_min(ceil((s->upper[p] + is_integer(s, p)) * scale), shape->box[2 * j + 1]);
    for (int side = 0; side < 2; side++)
        ends[side] = within(ends[side] - shape->centres[j], -span, span);
}

/* Fit the `active` axes of a shape, whose box is set, to the states at some positions of `values`. */
static void fit_shape(Sampler *s, Shape *shape, const char *active, const double *values, int stride,
                      const int32_t *members, int count, double effective)
{
    const bg_program *program = s->program;
    const int axes = program->axis_count, entries = axes * (program->hubs + 1);
    char *top = s->top;
    double *offsets = TAKE(double, (size_t)axes * count), *ends = TAKE(double, 2 * axes),
        *factor = memcpy(TAKE(double, entries), shape->factor, (size_t)entries * sizeof(double));
    double *inflation = TAKE(double, axes), *local = TAKE(double, 2 * count), gains[SEGMENTS], best = -REAL_INFINITY;
    int32_t *gained = ZEROS(int32_t, axes);
    Marginal *pairs = TAKE(Marginal, 2 * axes);
    const Marginal **chosen = TAKE(const Marginal *, axes);
    const Sample sample = {offsets, active, count, effective};
    for (int j = 0; j < axes; j++) {
        if (!active[j])
            continue;
        const Axis *axis = program->axes + j;
        double *x = offsets + j * count, sum = 0;
        for (int i = 0; i < count; i++)
            sum += x[i] = values[j * stride + members[i]];
        const double centre = shape->centres[j] = within(rint(sum / count), (double)axis->low, (double)axis->high);
        for (int i = 0; i < count; i++)
            x[i] -= centre;
        find_ends(s, shape, j, ends + 2 * j);
        fit_marginal(s, x, &sample, ends + 2 * j, pairs + 2 * j);
    }
    for (int k = 0; k < SEGMENTS; k++)
        gains[k] = GAIN_ONE;

    for (int with_gain = 0; with_gain <= (program->driven && active[0]); with_gain++) {
        double bonus = 0;
        const int number = with_gain ? fit_gain(s, &sample, shape, pairs->knots, gains, gained) : 0;
        if (with_gain && !number)
            break;
        for (int i = 0; i < count && number; i++) {
            local[i] = GAIN_ONE / gains[segment_of(pairs->knots, SEGMENTS, offsets[i])];
            bonus += number * log(local[i]) / count;
        }
        for (int j = 0; j < axes; j++) {
            /* A gain shrinks what the knots give, so they have to be free to pass the parameter's bounds. */
            const double span = (double)(program->axes[j].high - program->axes[j].low + 1), far[2] = {-span, span};
            for (int i = 0; i < count && gained[j]; i++)
                local[count + i] = offsets[j * count + i] * local[i];
            if (gained[j])
                fit_marginal(s, local + count, &sample, far, pairs + 2 * j);
            chosen[j] = pairs + 2 * j;
        }
        /* Each axis with its best knots; and then, since knots bend a narrow ridge, those on one with a line. */
        for (int straight = 0, differs = 1; straight < 2 && differs; straight++) {
            const double score = bonus + fit_factor(s, chosen, &sample, factor, inflation);
            if (score > best || best == -REAL_INFINITY) {
                best = score;
                memcpy(shape->factor, factor, (size_t)entries * sizeof *factor);
                if (active[0])
                    memcpy(shape->gains, gains, sizeof gains),
                        memcpy(shape->gained, gained, (size_t)axes * sizeof *gained);
                for (int j = 0; j < axes; j++)
                    if (active[j])
                        memcpy(shape->knots + j * KNOTS, chosen[j]->knots, sizeof chosen[j]->knots);
            }
            int cornered = 0;
            differs = 0;
            for (int j = with_gain; j < axes; j++)
                if (active[j] && inflation[j] > 4) {
                    const Marginal *line = pairs + 2 * j + 1;
                    differs |= chosen[j]->scores != line->scores, chosen[j] = line;
                    cornered |= line->knots[MIDDLE - MOST_KNOWN] <= line->knots[0] ||
                        line->knots[MIDDLE + MOST_KNOWN] >= line->knots[SEGMENTS];
                }
            /* Quantiles crowd at a bound, and turn the ridge away from a corner of which the states show too little. */
            bonus += cornered * CORNER_BONUS;
        }
    }
    s->top = top;
}

static int cell_of(const Group *group, const double *state)
{
    int cell = 0;
    for (int k = 0; k < group->count; k++)
        cell = cell * group->sizes[k] + index_of(state[group->parameters[k]] - group->lows[k], group->sizes[k] - 1);
    return cell;
}

/* Share out `total` slots. Whatever has a share, however small, gets at least one. */
static void share_out(const double *shares, int count, int total, int32_t *slots)
{
    double sum = 0, wanted = 0, reached = 0;
    int spare = total, given = 0;
    for (int k = 0; k < count; k++)
        sum += shares[k], spare -= shares[k] > 0;
    for (int k = 0; k < count; k++)
        wanted += real_max(shares[k] / sum * total - 1, 0);
    for (int k = 0; k < count; k++) {
        reached += real_max(shares[k] / sum * total - 1, 0);
        slots[k] = (int32_t)rint(reached / wanted * spare) - given;
        given += slots[k], slots[k] += shares[k] > 0;
    }
}

static void fit_group(Sampler *s, int g, const double *states, int count)
{
    const Group *group = s->program->groups + g;
    const Pilot *pilot = &s->pilot;
    const int parameters = s->program->model.parameters;
    double *shares = TAKE(double, group->cell_count);
    for (int cell = 0; cell < group->cell_count; cell++)
        shares[cell] = pilot->listed ? 0 : 0.02 / group->cell_count;
    for (int i = 0; i < pilot->listed_count; i++)
        shares[cell_of(group, pilot->listed + i * parameters)] += pilot->chances[i] + 1e-300;
    for (int i = 0; i < count && !pilot->listed; i++)
        shares[cell_of(group, states + i * parameters)] += 0.98 / count;
    share_out(shares, group->cell_count, 1 << group->slot_bits, s->slots[g]);
}

static void copy_shape(const bg_program *program, Shape *to, const Shape *from)
{
    const size_t axes = (size_t)program->axis_count;
    memcpy(to->factor, from->factor, axes * ((size_t)program->hubs + 1) * sizeof(double));
    memcpy(to->centres, from->centres, axes * sizeof(double)),
        memcpy(to->knots, from->knots, axes * KNOTS * sizeof(double));
    memcpy(to->gains, from->gains, SEGMENTS * sizeof(double)), memcpy(to->gained, from->gained, axes * sizeof(int32_t));
}

/* Fit the proposal to some states, which are worth `effective` independent draws. */
static void fit_proposal(Sampler *s, const double *states, int count, double effective)
{
    const bg_program *program = s->program;
    const int axes = program->axis_count, parameters = program->model.parameters, most = program->regions;
    char *top = s->top;
    double *values = TAKE(double, (size_t)axes * count), *boxes = TAKE(double, 2 * axes * most), shares[MOST_SHAPES];
    int32_t *order = TAKE(int32_t, count), slots[MOST_SHAPES];
    Region regions[MOST_SHAPES];
    for (int g = 0; g < program->group_count; g++)
        fit_group(s, g, states, count);
    for (int j = 0; j < axes; j++)
        take_column(s, states, count, program->axes[j].parameter, power_of_two(program->axes[j].fraction),
                    values + j * count);

    /* All states are fitted first. A shape then fits again only the blocks in which it differs from the others. */
    char *active = memset(TAKE(char, axes), 1, (size_t)axes);
    for (int i = 0; i < count; i++)
        order[i] = i;
    for (int j = 0; j < 2 * axes; j++)
        s->shapes->box[j] = j % 2 ? REAL_INFINITY : -REAL_INFINITY;
    if (axes)
        fit_shape(s, s->shapes, active, values, count, order, count, effective);
    for (int k = 1; k < program->switches * most; k++)
        copy_shape(program, s->shapes + k, s->shapes);

    for (int cell = 0; cell < program->switches && axes; cell++) {
        int own = 0;
        for (int i = 0; i < count; i++)
            if (program->switches == 1 || cell_of(program->groups, states + i * parameters) == cell)
                order[own++] = i;
        /* A switch's value that is too rare to fit gets the fit of all. */
        if (own < NEIGHBOURS)
            for (own = 0; own < count; own++)
                order[own] = own;
        const int used = cut_regions(s, values, program->axes, axes, count, order, own, s->pilot.modes > 1 ? most : 1,
                                     regions, boxes);
        for (int r = 0; r < used; r++)
            shares[r] = regions[r].count;
        share_out(shares, used, 1 << REGION_SLOT_BITS, slots);
        for (int r = 0; r < most; r++) {
            Shape *shape = s->shapes + cell * most + r;
            shape->slots = r < used ? slots[r] : 0;
            for (int j = 0; j < 2 * axes; j++)
                shape->box[j] = j % 2 ? REAL_INFINITY : -REAL_INFINITY;
            if (r >= used || regions[r].count == count)
                continue;
            memcpy(shape->box, boxes + 2 * axes * r, 2 * (size_t)axes * sizeof *boxes);
            for (int j = 0; j < axes; j++) {
                active[j] = program->axes[j].shaped && program->switches > 1;
                for (int k = 0; k < 2 * axes; k++)
                    active[j] |= is_finite(shape->box[k]) && program->axes[k / 2].block == program->axes[j].block;
            }
            fit_shape(s, shape, active, values, count, order + regions[r].first, regions[r].count,
                      real_max(16, real_max(effective / count, 0.5) * regions[r].count));
        }
    }
    s->running = 0, s->top = top;
}
