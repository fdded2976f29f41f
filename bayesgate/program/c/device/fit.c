/* ---- Fitting the proposal ----

   A round of warm-up tallies its draws. From the tally come the knots of each axis, the factor that correlates the
   axes, and the slots of each group. Knot k lies at the normal score (k - 32) / 4. */

#define WARMUP (s->in.warmup)
#define MIDDLE (SEGMENTS / 2)

/* The natural log of a > 0, with WEIGHT_FRACTION bits. Squaring a number shifts its log left by one bit. */
static int32_t log_word(uint64_t a)
{
    const int32_t length = length64(a);
    uint32_t digits = (uint32_t)(a << (64 - length) >> 32), octaves = (uint32_t)length - 1;
    for (int bit = 0; bit < 16; bit++) {
        const uint32_t squared = (uint32_t)((uint64_t)digits * digits >> 32), carry = squared >> 31;
        octaves = 2 * octaves + carry;
        digits = squared << (1 - carry);
    }
    return (int32_t)((octaves * (LOG_TWO >> 32) + (UINT64_C(1) << 35)) >> 36);
}

#if AXES
/* Where a state lies on an axis. An integer is spread over its unit. */
static int64_t position(const fixed *values, int j, uint32_t turn)
{
    const int32_t unit = INT32_C(1) << AXIS[j].finer;
    return (int64_t)values[AXIS[j].parameter] * unit + (turn * 633 & (uint32_t)(unit - 1));
}

/* Where that lies among the knots, in units of 2^-12 of a segment. */
static int32_t score_of(const Sampler *s, int j, int64_t place)
{
    const fixed *knots = s->knots[j], offset = (fixed)within(place - s->centres[j], knots[0], knots[SEGMENTS] - 1);
    int segment = 0;
    for (int stride = MIDDLE; stride; stride /= 2)
        segment += knots[segment + stride] <= offset ? stride : 0;
    return 4096 * segment + (int32_t)((offset - knots[segment]) * INT64_C(4096) /
                                      (knots[segment + 1] - knots[segment]));
}

/* The knots of an axis whose spread grows with the first are for a gain of one. */
HOT int64_t ungained(const Sampler *s, int j, int64_t place, int32_t first_score)
{
#if MODEL_GAINED
    if (AXIS[j].gained)
        return s->centres[j] + (place - s->centres[j]) * GAIN_ONE / s->gains[first_score >> 12];
#endif
    return (void)s, (void)j, (void)first_score, place;
}

/* Sums are taken from near the middle, in units of about 2^-12 of the spread, so that they fit 64 bits. */
static void measure_from(Sampler *s, int j, int64_t origin, int64_t spread)
{
    s->origins[j] = (fixed)within(origin, AXIS[j].low, AXIS[j].high);
    s->spreads[j] = (fixed)within(spread, 2, (int64_t)AXIS[j].high - AXIS[j].low + 2);
    s->shifts[j] = (int32_t)within(length64((uint64_t)s->spreads[j]) - 13, 0, 62);
}
#endif

static void clear_tally(Sampler *s)
{
#if AXES
    for (int j = 0; j < AXES; j++)
        WARMUP.sums[j] = WARMUP.squares[j] = WARMUP.scores[j] = 0;
    for (int k = 0; k < ENTRY(AXES, 0); k++)
        WARMUP.products[k] = 0;
#endif
#if GROUPS
    for (int cell = 0; cell < MODEL_CELLS; cell++)
        WARMUP.counts[cell] = 0;
#endif
    s->taken = s->accepted = s->fresh = s->fresh_accepted = 0;
}

/* A round takes at most 2^14 draws. Those of the population come before there are any tables. */
OPTIONAL void tally(Sampler *s, const fixed *values, int with_tables)
{
#if AXES
    int32_t scores[AXES];
    for (int j = 0; j < AXES; j++) {
        const int64_t place = position(values, j, s->taken);
        int64_t offset = place - s->origins[j];
#if MODEL_GAINED
        if (AXIS[j].gained && with_tables)
            offset = offset * s->typical_gain / s->gains[scores[0] >> 12];
#endif
        scores[j] = (int32_t)within(offset >> s->shifts[j], -0xFFFFFF, 0xFFFFFF);
        WARMUP.sums[j] += scores[j];
        WARMUP.squares[j] += (int64_t)scores[j] * scores[j];
        if (with_tables) {
            scores[j] = score_of(s, j, ungained(s, j, place, scores[0]));
            WARMUP.of.histograms[j][scores[j] >> 12]++;
        }
        WARMUP.scores[j] += scores[j];
        for (int k = 0; k <= j; k++)
            WARMUP.products[ENTRY(j, k)] += (int64_t)scores[j] * scores[k];
    }
#endif
#if GROUPS
    for (int g = 0; g < GROUPS; g++) {
        int cell = GROUP[g].first_cell;
        for (int p = 0; p < PARAMETERS; p++)
            cell += PARAMETER[p].group == g ? (int)(values[p] - PARAMETER[p].low) * PARAMETER[p].stride : 0;
        WARMUP.counts[cell]++;
    }
#endif
    (void)with_tables;
    s->taken++;
}

#if AXES
static real central(const Sampler *s, int64_t products, int64_t first_sum, int64_t second_sum)
{
    const real share = divide(REAL_ONE, whole(s->taken));
    return mul(sub(whole(products), mul(mul(whole(first_sum), whole(second_sum)), share)), share);
}

static real covariance(const Sampler *s, int j, int k)
{
    return central(s, WARMUP.products[ENTRY(j, k)], WARMUP.scores[j], WARMUP.scores[k]);
}

/* Move each origin to the tally's mean, and take its sd as the spread. */
static void recentre(Sampler *s)
{
    for (int j = 0; j < AXES; j++) {
        const int64_t mean = to_fixed(divide(whole(WARMUP.sums[j]), whole(s->taken)), s->shifts[j]);
        const real sd = real_sqrt(real_max(central(s, WARMUP.squares[j], WARMUP.sums[j], WARMUP.sums[j]), 0));
        measure_from(s, j, s->origins[j] + mean, to_fixed(sd, s->shifts[j]));
    }
}

/* What the tally is worth in independent draws, roughly. */
static int32_t worth(const Sampler *s)
{
    return (int32_t)(s->accepted / 4 + s->fresh_accepted / 4 + 16);
}

/* In units of 2^-8. A proposal that is too narrow does far more harm than one that is too wide. */
static int32_t margin(const Sampler *s)
{
    return 259 + (256 >> (length32((uint32_t)worth(s)) / 2)) + 96 / (AXES + 1) * s->cautious;
}

/* Cholesky's factor of the correlations. */
APART void fit_factor(Sampler *s)
{
    const real least = from_fixed(1, 28);
    real factor[ENTRY(AXES, 0)], sds[AXES];
    for (int j = 0; j < AXES; j++) {
        real rest = REAL_ONE;
        sds[j] = real_sqrt(real_max(covariance(s, j, j), REAL_ONE));
        for (int k = 0; k < j; k++) {
            const int mixed = AXIS[j].block == AXIS[k].block && !s->pinned[j] && !s->pinned[k];
            real entry = mixed ? divide(covariance(s, j, k), mul(sds[j], sds[k])) : 0;
            for (int i = 0; i < k; i++)
                entry = sub(entry, mul(factor[ENTRY(j, i)], factor[ENTRY(k, i)]));
            entry = factor[ENTRY(j, k)] = divide(entry, factor[ENTRY(k, k)]);
            /* A column is widened as its diagonal was, or a narrow ridge would be missed. */
            const real widening = divide(whole(s->factor[ENTRY(k, k)]), factor[ENTRY(k, k)]);
            s->factor[ENTRY(j, k)] = (int32_t)within(to_fixed(mul(entry, widening), 0), -FACTOR_ONE, FACTOR_ONE);
            rest = sub(rest, square(entry));
        }
        factor[ENTRY(j, j)] = real_sqrt(real_max(rest, least));
        s->factor[ENTRY(j, j)] = (int32_t)within(to_fixed(factor[ENTRY(j, j)], FACTOR_FRACTION) * margin(s) / 256, 4,
                                                 FACTOR_ONE);
    }
}

/* Knots that follow an axis's own quantiles put kinks in a straight ridge, though they straighten a curved one. */
static int on_ridge(const Sampler *s, int j)
{
    int found = s->factor[ENTRY(j, j)] < FACTOR_ONE / 2;
    for (int row = j + 1; row < AXES; row++)
        found |= s->factor[ENTRY(row, row)] < FACTOR_ONE / 2 &&
            within(s->factor[ENTRY(row, j)], -0x6000, 0x6000) != s->factor[ENTRY(row, j)];
    return found;
}

/* The tally's quantile at knot k, from the origin. */
static int64_t quantile(const Sampler *s, int j, int k)
{
    const uint16_t *counts = WARMUP.of.histograms[j];
    uint32_t rank = s->taken * (k < MIDDLE ? SHARES[MIDDLE - k] : 65536u - SHARES[k - MIDDLE]);
    int segment = 0;
    for (; segment < SEGMENTS - 1 && rank >= (uint32_t)counts[segment] << 16; segment++)
        rank -= (uint32_t)counts[segment] << 16;
    const int64_t width = (int64_t)s->knots[j][segment + 1] - s->knots[j][segment];
    return (int64_t)s->centres[j] - s->origins[j] + s->knots[j][segment] +
        (width * (rank / counts[segment] >> 4) >> 12);
}

OPTIONAL int is_pinned(const Sampler *s)
{
    int any = 0;
    for (int j = 0; j < AXES; j++)
        any |= s->pinned[j];
    return any;
}

#if MODEL_GAINED
static real driver(const Sampler *s, int64_t offset)
{
    const int64_t place = s->centres[0] + offset;
    return AXIS[0].bounded_below ? from_fixed(log_word((uint64_t)(place - AXIS[0].low) + 1), WEIGHT_FRACTION)
        : whole(place);
}

/* The gain follows the first axis, as the spread of a mean follows that of the noise. Its slope counts there. */
static void fit_gains(Sampler *s)
{
    const fixed *knots = s->knots[0];
    const real power = is_pinned(s) ? 0 : GAIN_POWER;
    const real ends[2] = {mul(driver(s, knots[MIDDLE - MOST_KNOWN - 4]), power),
                          mul(driver(s, knots[MIDDLE + MOST_KNOWN + 4]), power)};
    for (int k = 0; k < SEGMENTS; k++) {
        const real level = mul(driver(s, ((int64_t)knots[k] + knots[k + 1]) / 2), power);
        s->gains[k] = (uint16_t)within(to_fixed(real_exp(sub(level, real_max(ends[0], ends[1]))), GAIN_FRACTION), 128,
                                       GAIN_ONE);
        if (knots[k + 1] > knots[k])
            s->log_widths[0][k] += MODEL_GAINED * (log_word(s->gains[k]) - log_word(GAIN_ONE));
    }
    s->typical_gain = s->gains[MIDDLE];
}
#endif

static int64_t knot_limit(const Sampler *s, int j, int side)
{
    const Axis *axis = &AXIS[j];
    if (axis->gained || !(side < 0 ? axis->bounded_below : axis->bounded_above))
        return side * ((int64_t)axis->high - axis->low + 1);
    return (side < 0 ? axis->low : (int64_t)axis->high + 1) - s->centres[j];
}

static void close_knots(Sampler *s, int j)
{
    fixed *knots = s->knots[j];
    knots[0] = (fixed)knot_limit(s, j, -1), knots[SEGMENTS] = (fixed)knot_limit(s, j, 1);
    for (int k = 0; k < SEGMENTS; k++) {
        knots[k + 1] = (fixed)within(knots[k + 1], knots[0], knots[SEGMENTS]);
        const int64_t width = (int64_t)knots[k + 1] - knots[k];
        s->log_widths[j][k] = width ? log_word((uint64_t)width) - (48 << WEIGHT_FRACTION) : -LOG_LIMIT;
    }
}

/* Keep the knots from `first` to `last`. Beyond them, segments grow ever faster, and more so if they are `bent`. */
static void finish_knots(Sampler *s, int j, int first, int last, int bent)
{
    const int64_t low = knot_limit(s, j, -1), high = knot_limit(s, j, 1),
        span = (int64_t)AXIS[j].high - AXIS[j].low + 1;
    fixed *knots = s->knots[j];
    const int64_t least = s->pinned[j] ? 1 : ((int64_t)knots[MIDDLE + 2] - knots[MIDDLE - 2]) / 32 + 1;
    for (int side = -1; side <= 1; side += 2) {
        fixed *end = knots + (side < 0 ? first : last);
        int64_t width = side * ((int64_t)end[0] - end[-side]), wider = side * ((int64_t)end[0] - end[-3 * side]) / 3;
        width = within(width > wider ? width : wider, least, 2 * span);
        for (int k = 0; end != knots && end != knots + SEGMENTS; k++, end += side) {
            width = within(width + (width * (k + 1 + 2 * bent) >> 3) + 1, 1, 2 * span);
            end[side] = (fixed)within(end[0] + side * width, low, high);
        }
    }
    close_knots(s, j);
}

/* Knots on a line, or at the quantiles if those clearly leave it. */
APART void fit_axis(Sampler *s, int j, int with_tables)
{
    const Axis *axis = &AXIS[j];
    const int64_t span = (int64_t)axis->high - axis->low + 1, origin = s->origins[j];
#if MODEL_GAINED
    const int64_t spread = axis->gained ? within(s->spreads[j] * (int64_t)GAIN_ONE / s->typical_gain, 2, span)
        : s->spreads[j];
#else
    const int64_t spread = s->spreads[j];
#endif
    const int64_t low = axis->bounded_below && !axis->gained ? axis->low - origin : -span;
    const int64_t high = axis->bounded_above && !axis->gained ? axis->high - origin + 1 : span;
    fixed *knots = s->knots[j], inner[2 * MOST_KNOWN + 1];
    const int ridge = on_ridge(s, j), may_bend = with_tables && !axis->gained && (!ridge || s->curved);
    int known = 4, bent = may_bend && ridge;

    while (known < MOST_KNOWN && SHARES[known + 1] * (int64_t)worth(s) >= 4 * 65536)
        known++;
    for (int k = -known; k <= known && may_bend; k++) {
        const int64_t found = within(quantile(s, j, MIDDLE + k), low, high), gap = found - k * spread / 4;
        inner[MOST_KNOWN + k] = (fixed)found;
        bent |= k * k <= 64 && within(gap, -spread / 5, spread / 5) != gap;
    }
    /* Quantiles crowd at a bound. Knots that did so would turn the ridge away from the corner that it runs into. */
    for (int k = 1; k <= known && may_bend && ridge; k++)
        for (int side = -1; side <= 1; side += 2) {
            fixed *knot = inner + MOST_KNOWN + side * k;
            const int64_t gap = within(side * ((int64_t)knot[0] - knot[-side]), spread * 7 / 32, 2 * span);
            knot[0] = (fixed)within(knot[-side] + side * gap, low, high);
        }
    known = bent ? known : ridge ? MOST_KNOWN : 9;
    for (int k = -known; k <= known; k++)
        knots[MIDDLE + k] = bent ? inner[MOST_KNOWN + k] : (fixed)within(k * spread * margin(s) / 1024, low, high);
    s->centres[j] = (fixed)origin;
    finish_knots(s, j, MIDDLE - known, MIDDLE + known, bent);
}

#if MODEL_SEARCHED
#define FARTHEST_RIDGE REAL(2) /* in sds across the proposal's own ridge */

/* A ridge that bends leaves the proposal's, which is straight. The chain would then never meet its far end, nor miss
   it. So each column of the factor is widened until the states that the search found there are within reach. */
APART void reach_ridge(Sampler *s, int k)
{
    real normals[AXES];
    int32_t first = 0;
    for (int j = 0; j < AXES; j++) {
        const model_expected *e = &s->expected[AXIS[j].parameter];
        normals[j] = 0;
        if (!e->spread || s->pinned[j])
            continue;
        const int32_t score = score_of(s, j, ungained(s, j, (int64_t)e->ridge[k] * (1 << AXIS[j].finer), first));
        first = j ? first : score;
        real rest = from_fixed(score - 4096 * MIDDLE, 14 - FACTOR_FRACTION);
        for (int i = 0; i < j; i++)
            rest = sub(rest, mul(whole(s->factor[ENTRY(j, i)]), normals[i]));
        const int64_t width = s->factor[ENTRY(j, j)];
        const int64_t wanted = within(to_fixed(divide(real_abs(rest), FARTHEST_RIDGE), 0), width, FACTOR_ONE);
        for (int row = j; row < AXES; row++)
            s->factor[ENTRY(row, j)] = (int32_t)within(s->factor[ENTRY(row, j)] * wanted / width, -FACTOR_ONE,
                                                       FACTOR_ONE);
        normals[j] = divide(rest, whole(wanted));
    }
}
#endif
#endif

#if GROUPS
/* Each cell gets one slot, and the rest are shared out by the counts, each raised by `extra` sixteenths. */
APART void fit_group(Sampler *s, const Group *group, uint32_t extra)
{
    const uint16_t *counts = WARMUP.counts + group->first_cell;
    uint64_t total = 0, so_far = 0;
    int slot = 0;
    for (int cell = 0; cell < group->cells; cell++)
        total += 16u * counts[cell] + extra;
    for (int cell = 0; cell < group->cells; cell++) {
        so_far += 16u * counts[cell] + extra;
        const int end = cell + 1 + (int)((so_far * (uint64_t)(group->slots - group->cells) + total / 2) / total);
        s->log_rarity[group->first_cell + cell] = -log_word((uint64_t)(end - slot));
        for (; slot < end; slot++)
            s->cells[group->first_slot + slot] = (uint8_t)cell;
    }
}
#endif
