/* ---- The modes, on the device ----

   Each block that could have several modes is searched as on the CPU. There is no memory for a pilot sample, so the
   modes are weighed by importance sampling into running sums. Those give each parameter a mean and an sd that the
   chain must confirm. There is no memory for regions either: an axis along which modes differ gets knots around
   each. */

#if MODEL_SEARCHED
#define MODES (s->in.modes)
#define FEWEST_WEIGHED(rugged) ((rugged) ? 4096u : 256u)
#define MOST_WEIGHED(rugged) ((rugged) ? 65536u : 2048u)

/* For each parameter: the mean and sd that its scores z are taken from, and the sums of w z, w z^2, w z^4, and of
   the same with w^2. */
enum { ORIGIN, UNIT, FIRST_MOMENT, FIRST_ERROR = FIRST_MOMENT + 3, SUMS = FIRST_ERROR + 3 };
typedef char the_search_has_room[sizeof((Sampler *)0)->in.modes.memory >= 8 *
                                 (SEARCH_SIZE(MODEL_SEARCHED, MODEL_MODES, 1) + SUMS * MODEL_SEARCHED) ? 1 : -1];

static Search *resume(Sampler *s, Desk *desk)
{
    const Block *block = &DESCRIPTION.blocks[s->block];
    attach(&MODES.search, set_up(desk, s, 0), block, MODEL_MODES, MODES.memory + SUMS * MODEL_SEARCHED);
    return &MODES.search;
}

/* Whether the block has more than one smooth mode. Among integers alone, each of many likely states
   may be a mode, and the joint tables reach them all. */
static int has_modes_apart(const Search *search)
{
    int apart = BLOCK(search)->terrain == RUGGED;
    for (int k = 0; k < search->count && !apart; k++)
        apart = less(REAL(0.005), MODE(search, k)[RELEVANCE]) && !is_shoulder(search, MODE(search, k));
    return apart && BLOCK(search)->reals;
}

/* How often a component is drawn from, in 64ths or so. A rare mode that matters gets more than its share. */
static int32_t turns_of(const Search *search, int k)
{
    if (k == search->count)
        return BLOCK(search)->terrain == RUGGED ? 8 : 3;
    return 1 + index_of(add(mul(MODE(search, k)[SHARE], REAL(48)), mul(MODE(search, k)[RELEVANCE], REAL(8))), 64);
}

static void begin_weighing(Sampler *s, Search *search)
{
    const real *best = greatest_mode(search);
    const int d = search->size;
    MODES.level = add(best[HEIGHT], best[LOG_VOLUME]), MODES.total = MODES.squares = 0, s->taken = 0;
    for (int j = 0; j < d; j++) {
        const int p = BLOCK(search)->members[j];
        const Parameter *parameter = &PARAMETER[p];
        real *sums = MODES.memory + SUMS * j;
        sums[UNIT] = real_sqrt(divide(REAL(1), variance_across(search, j, sums + ORIGIN)));
        if (j < BLOCK(search)->reals && less(HEAVY_TAIL, far_variance(search, j, divide(REAL(1), sums[UNIT]))))
            s->status = MODEL_UNTRUSTED;
        for (int k = FIRST_MOMENT; k < SUMS; k++)
            sums[k] = 0;
        const real value = parameter->integer ? real_floor(VALUES(best)[j]) : VALUES(best)[j];
        s->expected[p].start = (fixed)within(to_fixed(value, parameter->fraction), parameter->low, parameter->high);
        s->expected[p].spread = (fixed)within(to_fixed(real_sqrt(variance_within(search, best, j)),
                                                       parameter->fraction), 1, parameter->high - parameter->low);
        int kept = 0;
        for (int k = 0; k < search->count; k++) {
            const real *mode = MODE(search, k);
            const int64_t word = to_fixed(VALUES(mode)[j], parameter->fraction);
            if (less(REAL(0.005), mode[RELEVANCE]) &&
                word != within(word, parameter->low - 1, (int64_t)parameter->high + 1))
                s->status = MODEL_FORMAT_TOO_COARSE;
            if (kept < MODEL_RIDGE && mode != best && less(REAL(0.01), mode[RELEVANCE]) && is_shoulder(search, mode))
                s->expected[p].ridge[kept++] = (fixed)within(word, parameter->low, parameter->high);
        }
        while (kept < MODEL_RIDGE)
            s->expected[p].ridge[kept++] = s->expected[p].start;
    }
}

static real log_component(const Search *s, int k, const real *x)
{
    if (k == s->count)
        return log_wide(s, x);
    const real decay = real_log(add(REAL(1), divide(squared_distance(s, MODE(s, k), x), whole(BLOCK(s)->degrees))));
    return sub(sub(BLOCK(s)->log_constant, MODE(s, k)[LOG_VOLUME]),
               mul(mul(whole(BLOCK(s)->degrees + s->size), REAL(0.5)), decay));
}

static void weigh_one(Sampler *s, Search *search)
{
    int32_t all = 0, k = 0;
    real *x = search->trials, height, mixture = 0;
    for (int other = 0; other <= search->count; other++)
        all += turns_of(search, other);
    for (int32_t turn = below(&search->random, all); (turn -= turns_of(search, k)) >= 0;)
        k++;
    draw_component(search, k, x);
    assess(search, x, 0, 1, 0, &height);
    s->taken++;
    for (k = 0; k <= search->count && is_possible(height); k++)
        mixture = add(mixture, mul(whole(turns_of(search, k)),
                                   real_exp(sub(log_component(search, k, x), sub(height, MODES.level)))));
    const real weight = is_possible(height) ? divide(REAL(1), mixture) : 0;
    MODES.total = add(MODES.total, weight), MODES.squares = add(MODES.squares, square(weight));
    for (int j = 0; j < search->size && is_true(weight); j++) {
        real *sums = MODES.memory + SUMS * j;
        real power = mul(sub(search->machine->inputs[BLOCK(search)->members[j]], sums[ORIGIN]), sums[UNIT]);
        for (int n = 0; n < 3; n++, power = square(power)) {
            sums[FIRST_MOMENT + n] = add(sums[FIRST_MOMENT + n], mul(weight, power));
            sums[FIRST_ERROR + n] = add(sums[FIRST_ERROR + n], mul(square(weight), power));
        }
    }
}

/* Fill in what is expected of the block's parameters. Returns the greatest error, of an sd as a share of it, or of a
   mean in sds. The sums are then taken anew about the mean, if that is far from where they were taken. */
static real estimate(Sampler *s, const Search *search)
{
    const real inverse = divide(REAL(1), MODES.total);
    real worst = 0;
    int off_centre = 0;
    for (int j = 0; j < search->size; j++) {
        model_expected *e = &s->expected[BLOCK(search)->members[j]];
        const real *sums = MODES.memory + SUMS * j, *moments = sums + FIRST_MOMENT, *errors = sums + FIRST_ERROR;
        const real mean = mul(moments[0], inverse), second = mul(moments[1], inverse),
            variance = real_max(sub(second, square(mean)), 0);
        const real of_square = add(sub(errors[2], mul(add(second, second), errors[1])),
                                   mul(square(second), MODES.squares));
        const real error = mul(real_sqrt(real_max(divide(of_square, square(add(second, second))),
                                                  divide(errors[1], second))), inverse);
        const int varies = less(mul(second, REAL(1e-9)), variance);
        e->mean = add(sums[ORIGIN], divide(mean, sums[UNIT])),
            e->sd = varies ? divide(real_sqrt(variance), sums[UNIT]) : 0;
        e->error = (uint16_t)index_of(mul(error, REAL(1000)), 1000);
        e->is_rough = !MODES.careful;
        /* Enough to know the sd to 3%. */
        e->ess = (uint32_t)index_of(mul(sub(divide(mul(moments[2], inverse), square(second)), REAL(1)), REAL(278)),
                                    INT32_MAX);
        worst = varies ? real_max(worst, error) : worst;
        off_centre |= varies && less(variance, mul(second, REAL(0.8)));
    }
    if (off_centre && MODES.restarts++ < 2) {
        MODES.total = MODES.squares = 0, s->taken = 0;
        for (int j = 0; j < search->size; j++)
            for (int k = 0; k < SUMS; k++)
                if (k != UNIT)
                    MODES.memory[SUMS * j + k] = k == ORIGIN ? s->expected[BLOCK(search)->members[j]].mean : 0;
    }
    return worst;
}

#if AXES
/* If the modes that matter differ along this axis, give each some knots, and pin those. */
static void pin_axis(Sampler *s, const Search *search, int j, int member)
{
    const Axis *axis = &AXIS[j];
    const int d = search->size, fraction = PARAMETER[axis->parameter].fraction + axis->finer;
    const real *best = greatest_mode(search);
    const real variance = add(variance_within(search, best, member), whole(axis->finer > 0));
    int count = 0, differs = 0;
    for (int k = 0; k < search->count; k++) {
        const real *mode = MODE(search, k), own = add(variance_within(search, mode, member), whole(axis->finer > 0));
        const real gap = square(sub(VALUES(mode)[member], VALUES(best)[member]));
        differs |= less(REAL(0.005), mode[RELEVANCE]) &&
            less(mul(real_min(own, variance), REAL(16)), add(gap, real_max(own, variance)));
    }
    if (!differs)
        return;
    const int64_t origin = within(to_fixed(VALUES(best)[member], fraction), axis->low, axis->high);
    fixed *knots = s->knots[j];
    int32_t place = 0, turns = 0;
    s->pinned[j] = 1, s->fitted = 0, s->centres[j] = (fixed)origin;
    for (int pass = 0; pass < 2; pass++)
        for (int k = 0; k < search->count; k++) {
            const real *mode = MODE(search, k);
            const int segments = 3 + (int)turns_of(search, k) / 20;
            const int64_t centre = to_fixed(VALUES(mode)[member], fraction) - origin;
            const real spread = real_max(real_sqrt(variance_within(search, mode, member)),
                                         axis->finer ? REAL(0.143) : 0);
            const int64_t reach = within(to_fixed(mul(spread, REAL(3.5)), fraction), segments, axis->high - axis->low);
            if (!less(REAL(0.005), mode[RELEVANCE]))
                continue;
            for (int n = 0; n <= segments && !pass && count < SEGMENTS - 8; n++) {
                const fixed knot = (fixed)within(centre + reach * (2 * n - segments) / segments, axis->low - origin,
                                                 axis->high - origin + 1);
                int at = count++;
                for (; at && knots[at - 1] > knot; at--)
                    knots[at] = knots[at - 1];
                knots[at] = knot;
            }
            for (int n = 0; n < count && pass; n++)
                place += knots[n] < centre ? 16 + turns_of(search, k) : 0;
            turns += pass ? 16 + turns_of(search, k) : 0;
        }
    /* The segments in the middle are proposed most, so the heaviest modes go there. */
    const int first = (int)within(SEGMENTS / 2 - place / turns, 2, SEGMENTS - 1 - count);
    for (int n = count - 1; n >= 0; n--)
        knots[first + n] = knots[n];
    finish_knots(s, j, first, first + count - 1, 1);
}
#endif

#if MODEL_FOLLOWS
/* Move the proposal, and what is expected, from the last peak to the one that a warm climb has found. */
static void follow_peak(Sampler *s, const Search *search)
{
    const int d = search->size;
    const real *peak = greatest_mode(search);
    for (int member = 0; member < d; member++) {
        const int p = BLOCK(search)->members[member];
        const real from = VALUES(s->peak)[member], to = VALUES(peak)[member];
        const real stretch = real_sqrt(divide(variance_within(search, peak, member),
                                              variance_within(search, s->peak, member)));
        const int64_t shift = to_fixed(sub(to, from), PARAMETER[p].fraction);
        model_expected *e = &s->expected[p];
        e->mean = add(to, mul(stretch, sub(e->mean, from))), e->sd = mul(e->sd, stretch);
        for (int k = 0; k < MODEL_RIDGE; k++) {
            const int64_t way = to_fixed(mul(stretch, whole((int64_t)e->ridge[k] - e->start)), 0);
            e->ridge[k] = (fixed)within(e->start + shift + way, PARAMETER[p].low, PARAMETER[p].high);
        }
        e->start = (fixed)within(e->start + shift, PARAMETER[p].low, PARAMETER[p].high);
        for (int j = 0; j < AXES; j++)
            if (AXIS[j].parameter == p) {
                s->centres[j] = (fixed)within(s->centres[j] + shift, AXIS[j].low, AXIS[j].high);
                s->origins[j] = (fixed)within(s->origins[j] + shift, AXIS[j].low, AXIS[j].high);
                close_knots(s, j);
            }
    }
#if MODEL_GAINED
    fit_gains(s);
#endif
}
#endif

static void forget_expected(Sampler *s)
{
    for (int p = 0; p < PARAMETERS; p++)
        s->expected[p].sd = 0, s->expected[p].spread = 0, s->expected[p].ess = 0;
}

static void begin_block(Sampler *s)
{
    Desk desk;
    while (s->block < DESCRIPTION.block_count && DESCRIPTION.blocks[s->block].terrain == CONCAVE)
        s->block++;
    MODES.stage = MODES.restarts = MODES.careful = 0;
    if (s->block == DESCRIPTION.block_count)
        return;
    begin_mode_search(resume(s, &desk), (uint64_t)s->seed << 32 | s->chain++);
#if MODEL_FOLLOWS
    const int near = follow_data(&s->searched, s->data);
    if ((s->follows = s->has_peak && s->fitted))
        resume_from(resume(s, &desk), s->peak, near);
    s->has_peak = 0;
#endif
}

/* One evaluation, or the knots of one axis. Returns 1 if all blocks are done, and -1 if the next is to begin. */
APART int find_modes(Sampler *s)
{
    Desk desk;
    if (s->block == DESCRIPTION.block_count)
        return 1;
    Search *search = resume(s, &desk);
    const int rugged = MODES.careful;
    if (!search->outcome) {
        search_step(search);
#if MODEL_FOLLOWS
        if (search->outcome && s->follows && !is_much_the_same(search, s->peak)) {
            forget_expected(s);
            return -1;
        }
        if (search->outcome && s->follows)
            follow_peak(s, search), s->block++;
        if ((s->has_peak = search->outcome && has_one_peak(search)))
            copy_reals(s->peak, greatest_mode(search), MODE_SIZE(PARAMETERS));
        if (s->block)
            return 1;
#endif
        MODES.careful = (uint8_t)(search->outcome && (has_modes_apart(search) || search->has_far_tail));
        if (search->outcome && (search->outcome != SEARCH_SETTLED ||
                                (MODES.careful && (!search->count || less(REAL(0.01), search->dropped)))))
            s->status = MODEL_UNTRUSTED;
        else if (search->outcome && search->count)
            begin_weighing(s, search);
        else if (search->outcome)
            MODES.stage = 1 + AXES;
    } else if (!MODES.stage) {
        weigh_one(s, search);
        if (s->taken >= FEWEST_WEIGHED(rugged) && s->taken % 256 == 0) {
            const real error = estimate(s, search);
            MODES.stage = s->taken &&
                (less(error, rugged ? REAL(0.015) : REAL(0.07)) || s->taken >= MOST_WEIGHED(rugged));
            s->status = MODES.stage && rugged && !less(error, REAL(0.03)) ? (uint8_t)MODEL_UNTRUSTED : s->status;
        }
    } else if (MODES.stage++ > AXES) {
        s->block++;
        return -1;
    } else {
#if AXES
        for (int member = 0; member < search->size && has_modes_apart(search); member++)
            if (BLOCK(search)->members[member] == AXIS[MODES.stage - 2].parameter)
                pin_axis(s, search, MODES.stage - 2, member);
#endif
    }
    return 0;
}
#endif
