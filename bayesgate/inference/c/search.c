/* ---- The search for a block's modes ----

   A round makes some starts, takes the highest that no known mode explains, and climbs from it: by Newton's method
   in the reals, and by steps of growing length in the integers. The parameters that the start moved are held until
   the others have adjusted to them. Rounds go on until many in a row have found nothing that matters.

   The work is cut into phases, each a list of points to evaluate: `ask` gives a point, `tell` takes its height, and
   `conclude` begins the next phase. So a CPU evaluates many points at once, and firmware can pause after any. */

enum { STARTS, SCAN, AXES_PHASE, PAIRS, LINE, VALLEY };
enum { SEARCH_RUNNING, SEARCH_SETTLED, SEARCH_RESTLESS, SEARCH_IMPROPER };

/* Derivatives are differences over this many sds, so that they describe the mode's bulk and ignore rounding. */
#define STENCIL REAL(0.7)
#define MOST_ITERATIONS 60
#define MANY_MAXIMA 6
#define SCAN_STEPS 12
#define LINE_STEPS 6
#define VALLEY_STEPS 8
/* The instructions after which a search that finds nothing new stops, however few its rounds. */
#define PATIENCE INT64_C(300000000)

#define SEARCH_SIZE(d, capacity, lanes) \
    (((capacity) + 2) * MODE_SIZE(d) + (2 * (lanes) + 5 + MOST_SOLVED(d)) * (d) + ENTRY(d, 0))

/* Give the search its SEARCH_SIZE reals. */
static void attach(Search *s, Machine *m, const Block *block, int capacity, real *memory)
{
    const int d = block->size;
    s->machine = m, s->block = block, s->size = d, s->capacity = capacity;
    s->modes = memory, s->here = memory + (capacity + 1) * MODE_SIZE(d);
    s->trials = s->here + MODE_SIZE(d), s->winner = s->trials + 2 * LANES * d;
    s->slopes = s->winner + 2 * d, s->step = s->slopes + d, s->scratch = s->step + d;
    s->basis = s->scratch + d, s->curvature = s->basis + MOST_SOLVED(d) * d;
}

static void copy_reals(real *to, const real *from, int count)
{
    for (int k = 0; k < count; k++)
        to[k] = from[k];
}

static void enter_phase(Search *s, int phase, int32_t total)
{
    s->phase = phase, s->total = total, s->done = 0;
}

static int is_held(const Search *s, int j)
{
    return (s->holding && is_true(s->winner[s->size + j])) ||
        (s->switched && j >= BLOCK(s)->reals && is_possible(s->here[HEIGHT]));
}

static void return_to(Search *s, int k) { MODE(s, k)[RETURNS] = add(MODE(s, k)[RETURNS], truth(k != s->base)); }

/* Whether x lies within `reach` squared sds of a known mode, and is no higher than that mode would make it. */
static int is_explained(Search *s, const real *x, real height, real reach)
{
    for (int k = 0; k < s->count; k++) {
        const real distance = squared_distance(s, MODE(s, k), x);
        if (less(distance, reach) && less(height, add(sub(MODE(s, k)[HEIGHT], mul(distance, REAL(0.25))), REAL(0.3)))) {
            return_to(s, k);
            return 1;
        }
    }
    return 0;
}

static void remove_mode(Search *s, int k)
{
    s->count--;
    copy_reals(MODE(s, k), MODE(s, s->count), MODE_SIZE(s->size));
}

static int extreme_mode(const Search *s, int field, int greatest)
{
    int found = 0;
    for (int k = 1; k < s->count; k++)
        if (less(MODE(s, found)[field], MODE(s, k)[field]) == greatest)
            found = k;
    return found;
}

static const real *greatest_mode(const Search *s) { return MODE(s, extreme_mode(s, SHARE, 1)); }

static int is_rugged(const Search *s)
{
    return BLOCK(s)->terrain == RUGGED || (BLOCK(s)->terrain == SMOOTH && s->maxima > 2);
}

/* The first rounds solve each residual, and put each awkward parameter at its prior's centre. */
static int listed(int32_t count) { return count < 12 ? (int)count : 12; }

static int listed_rounds(const Search *s)
{
    return listed(BLOCK(s)->residual_count) + listed(BLOCK(s)->awkward);
}

/* Among many peaks, one that matters and was found only once suggests others that were not found at all. */
static int has_unconfirmed_mode(const Search *s, real returns)
{
    int found = 0;
    for (int k = 0; k < s->count && s->maxima >= MANY_MAXIMA; k++)
        found |= less(REAL(0.2), MODE(s, k)[RELEVANCE]) && less(MODE(s, k)[RETURNS], returns);
    return found;
}

/* A tail that bends leaves the mode's Gaussian, and may hold much of a variance though no chain ever gets there. So
   the search ends by walking out of the greatest mode, both ways along each awkward parameter, while the others
   keep to the ridge. `basis` holds where the walk stands, and then its next stride. Returns whether one is left. */
#define IS_TAIL REAL(1e9) /* in place of RETURNS */

static int begin_walk(Search *s)
{
    const int d = s->size, j = s->walk / 2;
    if (!s->count || BLOCK(s)->reals < 2 || s->is_warm || j >= BLOCK(s)->awkward || j >= 4)
        return 0;
    s->base = extreme_mode(s, SHARE, 1), s->kind = ALONG_TAIL, s->contrary = 0, s->best = negative(REAL_INFINITY);
    if (!s->strides) {
        const real *best = MODE(s, s->base), *row = ROOT(best) + ENTRY(j, 0);
        for (int i = 0; i < d; i++)
            s->basis[i] = CENTRE(best)[i], s->basis[d + i] = REAL(0), s->scratch[i] = i <= j ? row[i] : REAL(0);
        shift_by(d, ROOT(best), s->scratch, divide(s->walk % 2 ? REAL(2.5) : REAL(-2.5),
                                                   real_sqrt(dot(j + 1, row, row))), s->basis + d, s->basis + d);
    }
    s->choice = j;
    enter_phase(s, STARTS, 1);
    return 1;
}

/* Whether integers have more likely states than there is room for. A population then does better with no modes. */
static int is_crowded(const Search *s) { return !BLOCK(s)->reals && less(REAL(0.002), s->dropped); }

static int is_finished(Search *s)
{
    const int32_t wanted = BLOCK(s)->terrain == CONCAVE || s->is_warm > 1 ? !s->count * 4
                           : !is_rugged(s) ? listed_rounds(s) + (s->maxima > 1 ? 18 : s->is_warm ? 0 : 6)
                               : s->maxima < MANY_MAXIMA ? 64 : 160;
    const int tired = s->quiet >= 2 && s->work - s->quiet_work > (s->quiet < 40 ? 8 : 1) * s->patience;
    s->unconfirmed = has_unconfirmed_mode(s, REAL(3));
    if (is_crowded(s)) {
        s->outcome = SEARCH_SETTLED;
    } else if (s->kind == ALONG_TAIL || (s->round && (s->quiet >= wanted || tired) && !s->unconfirmed)) {
        if (begin_walk(s))
            return 1;
        s->outcome = SEARCH_SETTLED;
    } else if (s->round > 2048 || (s->round > 16 && s->work > 32 * s->patience)) {
        const int doubtful = has_unconfirmed_mode(s, REAL(1));
        s->outcome = doubtful || 3 * s->surprised > 2 * s->round ? SEARCH_RESTLESS : SEARCH_SETTLED;
    }
    /* The Gaussian may be out by a factor, but not by so much. */
    for (int k = s->count - 1; k >= 0 && s->outcome; k--)
        if (less(MODE(s, k)[RELEVANCE], REAL(1e-5)))
            remove_mode(s, k);
    return s->outcome;
}

static void begin_starts(Search *s)
{
    const Block *block = BLOCK(s);
    const int residuals = listed(block->residual_count), turn = s->round - 1 - listed_rounds(s);
    int32_t total = 1;
    if (is_finished(s))
        return;
    s->base = s->count ? extreme_mode(s, SHARE, 1) : -1;
    if (s->unconfirmed && below(&s->random, 4)) { /* One of the greater modes. */
        s->base = below(&s->random, s->count);
        for (int n = 0, other; n < s->count / 4; n++)
            if (less(MODE(s, s->base)[SHARE], MODE(s, other = below(&s->random, s->count))[SHARE]))
                s->base = other;
    }
    s->kind = ANYWHERE, s->follow = s->contrary = 0;
    if (s->count && turn < 0) {
        s->kind = s->round <= residuals ? ALONG_ROWS : AT_CENTRE;
        s->choice = s->kind == ALONG_ROWS ? s->round - 1 : block->awkward - s->round + residuals;
    } else if (s->round) {
        const int lap = turn < 0 ? 0 : turn / 4;
        s->follow = s->size > 1 && below(&s->random, 2);
        if (s->count && turn % 4 >= 2 && is_rugged(s)) {
            s->kind = turn % 4 == 2 && block->residual_count ? ALONG_ROWS : ALONG_AXIS;
            const int ways = s->size > 1 ? 3 : 1;
            s->choice = lap / ways, s->contrary = lap % ways == 1, s->follow = lap % ways == 2;
            total = s->size < 16 ? 48 + 16 * s->size : 304;
            if (s->kind == ALONG_AXIS && s->follow && s->size - block->reals > 1)
                total = choose_pair(s, total);
            if (s->kind == ALONG_ROWS && rows_of(s, s->choice % block->residual_count) < total)
                total = rows_of(s, s->choice % block->residual_count);
        } else {
            const int way = below(&s->random, 4);
            s->base = !s->count || !way ? -1 : way == 1 ? below(&s->random, s->count) : s->base;
            total = !is_rugged(s) ? 2 : turn % 4 ? 32 : 1 + lap % 2 * 3;
        }
    }
    s->best = negative(REAL_INFINITY);
    enter_phase(s, STARTS, total);
}

static void end_climb(Search *s)
{
    s->round++, s->quiet++;
    if (s->kind == ALONG_TAIL && !s->striding)
        s->walk++, s->strides = 0;
    s->striding = 0;
    begin_starts(s);
}

/* Whether a mode is, along every parameter, much like the greatest. Climbs along a bent ridge stop at many such. */
static int is_shoulder(const Search *s, const real *mode)
{
    const int d = s->size;
    const real *best = greatest_mode(s);
    int alike = BLOCK(s)->terrain == SMOOTH;
    if (at_most(IS_TAIL, mode[RETURNS]))
        return 1;
    for (int j = 0; j < d && alike; j++) {
        const real own = variance_within(s, mode, j), other = variance_within(s, best, j);
        alike = less(square(sub(VALUES(mode)[j], VALUES(best)[j])), mul(add(own, other), REAL(36)));
    }
    return alike;
}

/* Keep the peak that was climbed. When the table is full, a shoulder makes room, or else the mode that matters
   least. */
static void record_mode(Search *s)
{
    const int d = s->size;
    s->here[RETURNS] = s->kind == ALONG_TAIL ? IS_TAIL : REAL(0);
    const int shoulder = s->count && is_shoulder(s, s->here);
    real *mode = MODE(s, s->count++);
    copy_reals(mode, s->here, MODE_SIZE(d));
    rank_modes(s);
    s->maxima += !shoulder;
    if (!shoulder && less(REAL(0.02), mode[RELEVANCE]))
        s->quiet = -1, s->quiet_work = s->work;
    if (less(REAL(0.2), mode[RELEVANCE]))
        s->surprised = s->round;
    s->dropped = mul(s->dropped, sub(REAL(1), mode[SHARE]));
    if (s->count > s->capacity) {
        int least = extreme_mode(s, RELEVANCE, 0);
        for (int k = 0; k < s->count; k++)
            if (k != extreme_mode(s, SHARE, 1) && less(MODE(s, k)[RETURNS], IS_TAIL) && is_shoulder(s, MODE(s, k)))
                least = k;
        if (!is_shoulder(s, MODE(s, least)))
            s->dropped = real_max(s->dropped, MODE(s, least)[RELEVANCE]);
        remove_mode(s, least);
    }
    end_climb(s);
}

static void describe_peak(Search *s)
{
    const int d = s->size;
    for (int j = 0; j < d; j++)
        VALUES(s->here)[j] = value_at(s, j, CENTRE(s->here)[j], TANGENTS(s->here) + j);
    measure_volume(s, s->here);
}

/* A peak is new unless the way from it to the nearest known one only rises. */
static void reach_peak(Search *s, int converged)
{
    describe_peak(s);
    s->unfinished += !converged && s->kind != ALONG_TAIL;
    if (!is_possible(s->here[HEIGHT]) || !is_finite(s->here[LOG_VOLUME]) || (s->count && !converged)) {
        end_climb(s);
    } else if (!s->count) {
        record_mode(s);
    } else {
        s->best = REAL_INFINITY, s->member = 0;
        for (int k = 0; k < s->count; k++) {
            const real distance = squared_distance(s, MODE(s, k), CENTRE(s->here));
            if (less(distance, s->best))
                s->best = distance, s->member = k;
        }
        s->best = s->here[HEIGHT], s->rising = less(s->here[LOG_VOLUME], add(MODE(s, s->member)[LOG_VOLUME], REAL(2)));
        enter_phase(s, VALLEY, VALLEY_STEPS);
    }
}

/* The others have adjusted to a stride. If the ridge is higher here than the known modes would have it, it gets a
   Gaussian of its own, which is stretched along the stride. The walk goes on while the ridge is high. */
static void end_stride(Search *s)
{
    const int d = s->size, j = s->choice;
    real *root = ROOT(s->here), *stretch = s->step, nearest = REAL_INFINITY, score = REAL(0);
    int moving = 0;
    const real drop = sub(MODE(s, s->base)[HEIGHT], s->here[HEIGHT]);
    for (int k = 0; k < s->count; k++)
        nearest = real_min(nearest, add(squared_distance(s, MODE(s, k), CENTRE(s->here)),
                                        mul(REAL(3), sub(MODE(s, s->base)[HEIGHT], MODE(s, k)[HEIGHT]))));
    describe_peak(s);
    const int high = less(drop, REAL(12)), unforeseen = high && less(add(mul(drop, REAL(3)), REAL(3)), nearest);
    for (int i = 0; i < d; i++) {
        s->basis[d + i] = sub(CENTRE(s->here)[i], s->basis[i]), s->basis[i] = CENTRE(s->here)[i];
        stretch[i] = i < BLOCK(s)->reals ? mul(s->basis[d + i], REAL(0.4)) : REAL(0);
        s->basis[d + i] = s->strides ? s->basis[d + i] : mul(s->basis[d + i], REAL(0.6));
    }
    /* Near a bound, the parameter that leads may hardly move while another runs far. */
    for (int i = 0; i < BLOCK(s)->reals; i++) {
        const real variance = variance_within(s, MODE(s, s->base), i);
        score = real_max(score, divide(square(sub(VALUES(s->here)[i], VALUES(MODE(s, s->base))[i])), variance));
        moving |= less(variance, mul(square(mul(TANGENTS(s->here)[i], s->basis[d + i])), REAL(4)));
    }
    /* Where a reading can be an outlier, a tail may fall as a Gaussian's does and only then level out into a shelf. */
    const int promising = unforeseen || s->strides || is_rugged(s) || less(drop, REAL(2.5));
    s->strides = high && moving && s->strides < 8 && promising ? s->strides + 1 : 0;
    s->striding = s->strides;
    if (!unforeseen || less(score, REAL(9))) {
        end_climb(s);
        return;
    }
    root[ENTRY(j, j)] = mul(real_abs(stretch[j]), REAL(0.1));
    for (int k = 0; k < BLOCK(s)->reals; k++) { /* Cholesky's factor, with a square added. */
        const real diagonal = real_sqrt(add(square(root[ENTRY(k, k)]), square(stretch[k])));
        const real cosine = divide(root[ENTRY(k, k)], diagonal), sine = divide(stretch[k], diagonal);
        for (int i = k; i < BLOCK(s)->reals; i++) {
            const real entry = root[ENTRY(i, k)];
            root[ENTRY(i, k)] = add(mul(cosine, entry), mul(sine, stretch[i]));
            stretch[i] = sub(mul(cosine, stretch[i]), mul(sine, entry));
        }
    }
    describe_peak(s);
    const real share = real_exp(sub(sub(s->here[LOG_VOLUME], MODE(s, s->base)[LOG_VOLUME]), drop));
    s->has_far_tail |= less(REAL(64), score) && less(REAL(0.02), mul(share, score));
    is_finite(s->here[LOG_VOLUME]) ? record_mode(s) : end_climb(s);
}

/* A scan steps along one coordinate. It serves the integers, and all parameters until the conditions are met. */
static int scan_from(Search *s, int j)
{
    while (j < s->size && (is_held(s, j) || (j < BLOCK(s)->reals && is_possible(s->here[HEIGHT]))))
        j++;
    if (j == s->size)
        return 0;
    const Range r = range_of(s, j);
    int steps = r.integer ? 1 : SCAN_STEPS;
    while (steps < SCAN_STEPS && less(whole(INT32_C(1) << steps), sub(r.upper, r.lower)))
        steps++;
    s->member = j, s->best = s->here[HEIGHT], s->reach = REAL(0);
    s->slopes[j] = whole(INT32_C(1) << steps);
    enter_phase(s, SCAN, 2 * steps);
    return 1;
}

static real scan_step(const Search *s, int32_t k)
{
    const int steps = s->total / 2, power = k % steps;
    const real size = s->member >= BLOCK(s)->reals ? whole(INT32_C(1) << power)
        : mul(whole(INT32_C(1) << 2 * power), REAL(4e-6));
    return k < steps ? size : negative(size);
}

static void begin_iteration(Search *s)
{
    s->retries = 0;
    enter_phase(s, AXES_PHASE, 2 * BLOCK(s)->reals);
}

/* Integers and reals take turns, until neither move. Then what was held is let go, or the peak is reached. */
static void take_turn(Search *s, int reals_have_settled)
{
    s->moved = 0, s->stalls = 0;
    s->settled = reals_have_settled;
    if (s->iteration++ > MOST_ITERATIONS)
        reach_peak(s, 0);
    else if (!scan_from(s, 0))
        enter_phase(s, SCAN, 0), s->member = s->size;
}

static void end_scans(Search *s)
{
    const int possible = is_possible(s->here[HEIGHT]);
    if (s->moved && (!possible || !BLOCK(s)->reals))
        take_turn(s, 0);
    else if (possible && BLOCK(s)->reals && (s->moved || !s->settled))
        begin_iteration(s);
    else if (s->kind == ALONG_TAIL)
        possible ? end_stride(s) : end_climb(s);
    else if (s->holding)
        s->holding = 0, take_turn(s, 0);
    else
        reach_peak(s, 1);
}

static void begin_climb(Search *s, const real *like)
{
    const int d = s->size;
    int held = 0;
    for (int i = 0; i < d; i++) {
        held += is_true(s->winner[d + i]);
        for (int j = 0; j <= i; j++)
            ROOT(s->here)[ENTRY(i, j)] = i != j ? REAL(0) : like ? ROOT(like)[ENTRY(i, i)] : REAL(0.35);
    }
    copy_reals(CENTRE(s->here), s->winner, d);
    s->here[HEIGHT] = s->best, s->last_mass = s->last_height = ABYSS, s->crawling = 0;
    /* A switch's value may have a lower peak than its neighbour's and yet more mass, so some climbs leave it be. */
    s->switched = BLOCK(s)->reals && d - BLOCK(s)->reals == 1 &&
        less(sub(range_of(s, d - 1).upper, range_of(s, d - 1).lower), REAL(17)) && below(&s->random, 2);
    if (s->switched)
        ROOT(s->here)[ENTRY(d - 1, d - 1)] = REAL(0.35);
    s->holding = held && held < d, s->iteration = s->sinking = 0;
    take_turn(s, 0);
}

/* Far from the posterior, heights are so great that their rounding would pass for curvature. */
static real rise(const Search *s, real height)
{
    return divide(sub(height, s->here[HEIGHT]), add(REAL(1), mul(real_abs(s->here[HEIGHT]), REAL(1e-11))));
}

/* Shorten the directions that step too far, and try again. Then a side that is still a cliff counts as a slope. */
static void end_axes(Search *s)
{
    const int d = s->size, reals = BLOCK(s)->reals;
    int shortened = 0;
    for (int j = 0; j < reals; j++) {
        const real up = s->slopes[j], down = s->step[j], bend = real_abs(add(up, down));
        const int cliff = less(real_min(up, down), REAL(-1e150)), sheer = less(real_max(up, down), REAL(-1e150));
        if (less(REAL(8), bend) && s->retries < (cliff && !sheer ? 3 : 16)) {
            const real factor = cliff ? REAL(0.25) : real_max(real_sqrt(divide(REAL(1), bend)), REAL(0.03));
            for (int i = j; i < reals; i++)
                ROOT(s->here)[ENTRY(i, j)] = mul(ROOT(s->here)[ENTRY(i, j)], factor);
            shortened = 1;
        }
    }
    if (shortened) {
        s->retries++;
        enter_phase(s, AXES_PHASE, 2 * reals);
        return;
    }
    for (int j = 0; j < reals; j++) {
        s->slopes[j] = less(s->slopes[j], REAL(-1e150)) ? REAL(-1) : s->slopes[j];
        s->step[j] = less(s->step[j], REAL(-1e150)) ? REAL(-1) : s->step[j];
        s->curvature[ENTRY(j, j)] = negative(add(s->slopes[j], s->step[j]));
    }
    enter_phase(s, PAIRS, ENTRY(reals - 1, 0));
}

static void pair_of(int32_t k, int *i, int *j)
{
    for (*i = 1; k >= *i; ++*i)
        k -= *i;
    *j = (int)k;
}

/* Factor the curvature as L^T L, with L lower triangular, made positive as Gill and Murray (1974) do. The root
   becomes root / L, and `slopes` the Newton step in its columns. Returns whether the root was about right. */
static int factorise(Search *s)
{
    const int d = s->size, reals = BLOCK(s)->reals;
    real *c = s->curvature, *root = ROOT(s->here), scale = REAL(1);
    int right = 1;
    for (int i = 0; i < reals; i++) {
        s->slopes[i] = divide(sub(s->slopes[i], s->step[i]), add(STENCIL, STENCIL));
        for (int j = 0; j <= i; j++)
            c[ENTRY(i, j)] = is_held(s, i) || is_held(s, j) ? truth(i == j) : divide(c[ENTRY(i, j)], square(STENCIL));
        scale = real_max(scale, real_abs(c[ENTRY(i, i)]));
    }
    for (int i = reals - 1; i >= 0; i--) {
        real widest = REAL(0);
        for (int j = 0; j < i; j++)
            widest = real_max(widest, square(c[ENTRY(i, j)]));
        right &= less(REAL(0.4), c[ENTRY(i, i)]) && less(c[ENTRY(i, i)], REAL(2.5));
        const real pivot = real_sqrt(real_max(real_max(real_abs(c[ENTRY(i, i)]), divide(widest, scale)), REAL(0.02)));
        const real inverse = divide(REAL(1), pivot);
        for (int j = 0; j < i; j++)
            c[ENTRY(i, j)] = mul(c[ENTRY(i, j)], inverse);
        s->slopes[i] = mul(s->slopes[i], inverse);
        for (int row = i; row < reals; row++)
            root[ENTRY(row, i)] = mul(root[ENTRY(row, i)], inverse);
        for (int j = 0; j < i; j++) {
            const real entry = c[ENTRY(i, j)];
            s->slopes[j] = sub(s->slopes[j], mul(entry, s->slopes[i]));
            for (int k = 0; k <= j; k++)
                c[ENTRY(j, k)] = sub(c[ENTRY(j, k)], mul(entry, c[ENTRY(i, k)]));
            for (int row = i; row < reals; row++)
                root[ENTRY(row, j)] = sub(root[ENTRY(row, j)], mul(entry, root[ENTRY(row, i)]));
        }
    }
    for (int j = reals; j < d; j++)
        s->slopes[j] = REAL(0);
    return right;
}

/* Whether the climb has spread without end, and holds more mass than any mode. */
static int has_run_away(Search *s, real mass)
{
    const real *best = greatest_mode(s);
    for (int j = 0; j < BLOCK(s)->reals; j++)
        if (less(mul(square(real_max(range_of(s, j).scale, REAL(1))), REAL(1e26)), variance_within(s, s->here, j)) &&
            (!s->count || less(add(best[HEIGHT], best[LOG_VOLUME]), mass))) {
            s->culprit = BLOCK(s)->members[j], s->outcome = SEARCH_IMPROPER;
            return 1;
        }
    return 0;
}

/* Whether a step has become too short for a real to hold. */
static int has_collapsed(const Search *s)
{
    const int d = s->size;
    int collapsed = 0;
    for (int j = 0; j < BLOCK(s)->reals; j++)
        collapsed |= less(ROOT(s->here)[ENTRY(j, j)], mul(real_abs(CENTRE(s->here)[j]), REAL(1e-14)));
    return collapsed;
}

/* Whether the climb has crawled for several iterations, far below the greatest mode. */
static int is_hopeless(Search *s, real mass, real gain)
{
    const real *best = greatest_mode(s);
    const real hope = real_max(mass, add(s->here[HEIGHT], best[LOG_VOLUME]));
    const real lack = s->count ? sub(sub(add(best[HEIGHT], best[LOG_VOLUME]), hope), REAL(30)) : REAL(0);
    s->crawling = !s->holding && less(REAL(0), lack) && less(mul(gain, REAL(30)), lack) ? s->crawling + 1 : 0;
    return s->crawling > 5;
}

static void end_pairs(Search *s)
{
    const int right = factorise(s);
    const real distance = dot(s->size, s->slopes, s->slopes);
    describe_peak(s);
    const real mass = add(s->here[HEIGHT], s->here[LOG_VOLUME]);
    const real gain = sub(s->here[HEIGHT], s->last_height);
    s->last_height = s->here[HEIGHT];
    /* In the neck of a funnel the height grows for ever, while the mass dwindles. */
    s->sinking = !s->holding && !s->stalls && less(mass, s->last_mass) ? s->sinking + 1 : 0, s->last_mass = mass;
    if (!s->holding && less(real_abs(s->here[HEIGHT]), REAL(1e11)) && has_run_away(s, mass))
        return;
    if (is_hopeless(s, mass, gain)) {
        end_climb(s);
    } else if (s->iteration++ > MOST_ITERATIONS || s->sinking > 8 || !is_finite(distance) || has_collapsed(s)) {
        reach_peak(s, 0);
    } else if ((less(distance, s->holding ? REAL(1) : s->is_warm ? REAL(0.002) : REAL(0.05)) &&
                (right || (s->holding && s->kind != ALONG_TAIL))) || s->stalls > (right ? 0 : 20)) {
        take_turn(s, 1);
    } else {
        s->reach = REAL(1), s->best = s->here[HEIGHT], s->side = REAL(0);
        enter_phase(s, LINE, LINE_STEPS);
    }
}

static real line_step(const Search *s, int32_t k)
{
    static const real LENGTHS[LINE_STEPS] = {REAL(1), REAL(2.5), REAL(8), REAL(0.4), REAL(0.12), REAL(0.02)};
    return mul(s->reach, LENGTHS[k]);
}

static void end_line(Search *s)
{
    const int d = s->size;
    if (!is_true(s->side) && less(REAL(25), mul(dot(d, s->slopes, s->slopes), square(s->reach)))) {
        s->reach = mul(s->reach, REAL(0.002));
        enter_phase(s, LINE, LINE_STEPS);
        return;
    }
    s->stalls = less(rise(s, s->best), REAL(0.01)) ? s->stalls + 1 : 0;
    shift_by(d, ROOT(s->here), s->slopes, s->side, CENTRE(s->here), CENTRE(s->here));
    s->here[HEIGHT] = s->best;
    if (!s->holding && is_explained(s, CENTRE(s->here), s->best, whole(2 + d)))
        end_climb(s);
    else
        begin_iteration(s);
}

static void add_column(const Search *s, int j, real length, real *x)
{
    const int d = s->size;
    for (int i = j; i < BLOCK(s)->reals && !is_held(s, j); i++)
        x[i] = add(x[i], mul(length, ROOT(s->here)[ENTRY(i, j)]));
}

static void ask(Search *s, int32_t k, real *x)
{
    const int d = s->size;
    int i, j;
    if (s->phase == STARTS && s->kind != ALONG_TAIL) {
        propose_start(s, k, x);
        return;
    }
    copy_reals(x, CENTRE(s->here), d);
    if (s->phase == STARTS) {
        for (j = 0; j < d; j++)
            x[j] = add(s->basis[j], s->basis[d + j]), x[d + j] = truth(j == s->choice);
    } else if (s->phase == SCAN) {
        x[s->member] = add(x[s->member], scan_step(s, k));
    } else if (s->phase == AXES_PHASE) {
        add_column(s, (int)k / 2, k % 2 ? negative(STENCIL) : STENCIL, x);
    } else if (s->phase == PAIRS) {
        pair_of(k, &i, &j);
        add_column(s, i, STENCIL, x), add_column(s, j, STENCIL, x);
    } else if (s->phase == LINE) {
        shift_by(d, ROOT(s->here), s->slopes, line_step(s, k), x, x);
    } else {
        const real part = square(divide(whole(k + 1), whole(VALLEY_STEPS)));
        for (j = 0; j < d; j++)
            x[j] = add(x[j], mul(part, sub(CENTRE(MODE(s, s->member))[j], x[j])));
    }
}

static void tell(Search *s, int32_t k, const real *x, real height)
{
    int i, j;
    if (s->phase == STARTS) {
        /* Where a peak fits worst, one of the opposite sign or phase may fit best. */
        const int better = s->contrary && is_finite(s->best) ? is_possible(height) && less(height, s->best)
            : less(s->best, height);
        if (s->kind == ALONG_TAIL ||
            ((better || s->unconfirmed) && !is_explained(s, x, height, whole(9 + 2 * s->size)) && better))
            s->best = height, copy_reals(s->winner, x, 2 * s->size);
    } else if (s->phase == SCAN) {
        /* It stops where the density first falls, so as not to leap into another mode. */
        const real step = scan_step(s, k);
        if (k % (s->total / 2) == 0)
            s->rising = 1, s->side = s->here[HEIGHT];
        s->rising &= at_most(s->side, height) || !is_possible(s->side), s->side = height;
        if (s->rising && less(s->best, height) && (!is_possible(s->best) || less(REAL(0.01), sub(height, s->best))))
            s->best = height, s->reach = step;
        if (less(REAL(0.5), real_abs(sub(height, s->here[HEIGHT]))))
            s->slopes[s->member] = real_min(s->slopes[s->member], real_abs(step));
    } else if (s->phase == AXES_PHASE) {
        (k % 2 ? s->step : s->slopes)[k / 2] = rise(s, height);
    } else if (s->phase == PAIRS) {
        pair_of(k, &i, &j);
        const real mixed = sub(add(s->slopes[i], s->slopes[j]), rise(s, height));
        s->curvature[ENTRY(i, j)] = is_possible(height) ? real_max(real_min(mixed, REAL(8)), REAL(-8)) : REAL(0);
    } else if (s->phase == LINE) {
        if (less(s->best, height))
            s->best = height, s->side = line_step(s, k);
    } else {
        s->rising &= less(sub(s->best, REAL(0.1)), height), s->best = real_max(s->best, height);
    }
}

static void end_scan(Search *s)
{
    const int d = s->size, j = s->member;
    if (j < d) {
        CENTRE(s->here)[j] = add(CENTRE(s->here)[j], s->reach), s->here[HEIGHT] = s->best;
        s->moved |= is_true(s->reach);
        if (j >= BLOCK(s)->reals)
            ROOT(s->here)[ENTRY(j, j)] = less(s->slopes[j], REAL(1.5)) ? REAL(0.35) : mul(s->slopes[j], REAL(0.7));
    }
    if (j == d || !scan_from(s, j + 1))
        end_scans(s);
}

static void conclude(Search *s)
{
    switch (s->phase) {
    case STARTS: is_finite(s->best) ? begin_climb(s, s->base < 0 ? 0 : MODE(s, s->base)) : end_climb(s); break;
    case SCAN: end_scan(s); break;
    case AXES_PHASE: end_axes(s); break;
    case PAIRS: end_pairs(s); break;
    case LINE: end_line(s); break;
    default: s->rising ? (return_to(s, s->member), end_climb(s)) : record_mode(s);
    }
}

static void begin_mode_search(Search *s, uint64_t seed)
{
    s->random = seed, s->dropped = REAL(0), s->work = s->quiet_work = 0, s->patience = PATIENCE;
    s->outcome = SEARCH_RUNNING, s->kind = ANYWHERE;
    s->count = s->maxima = s->unfinished = s->round = s->quiet = s->surprised = s->unconfirmed = 0;
    s->is_warm = s->has_far_tail = s->walk = s->strides = s->striding = s->holding = s->switched = s->blocked = 0;
    begin_starts(s);
}

/* For a warm start, after that: the first climb is from the mode of earlier data, which had no other. A smooth block
   is then spared the random starts and the walks. If the data are `near` those that were searched, that climb is all:
   a peak that such a small change could raise to the top would have been a lesser peak before. */
#define NEAR_SHARE 20 /* near is within one part in so many of a datum's range */

HOT void resume_from(Search *s, const real *mode, int near)
{
    const int d = s->size;
    for (int j = 0; j < d; j++)
        s->winner[j] = CENTRE(mode)[j], s->winner[d + j] = REAL(0);
    assess(s, s->winner, 0, 1, 1, &s->best);
    s->is_warm = 1 + near;
    begin_climb(s, mode);
    copy_reals(ROOT(s->here), ROOT(mode), ENTRY(d, 0));
}

/* Shoulders do not count. */
HOT int has_one_peak(const Search *s)
{
    return s->outcome == SEARCH_SETTLED && s->count && s->maxima == 1 && !s->has_far_tail;
}

/* Whether a warm search found one peak again, within about five sds of the earlier one and of much the same width. */
HOT int is_much_the_same(const Search *s, const real *mode)
{
    const int d = s->size;
    const real *peak = greatest_mode(s);
    return has_one_peak(s) && less(real_abs(sub(peak[LOG_VOLUME], mode[LOG_VOLUME])), mul(whole(d), REAL(0.5))) &&
        less(squared_distance(s, peak, CENTRE(mode)), whole(25 + 4 * d));
}

/* Evaluate up to LANES points, and begin the next phase if they were the last. */
static void search_step(Search *s)
{
    const int count = s->total - s->done < LANES ? (int)(s->total - s->done) : LANES, stride = 2 * s->size;
    real heights[LANES];
    for (int l = 0; l < count; l++)
        ask(s, s->done + l, s->trials + l * stride);
    if (count)
        assess(s, s->trials, stride, count, 1, heights);
    for (int l = 0; l < count; l++)
        tell(s, s->done + l, s->trials + l * stride, heights[l]);
    s->done += count;
    if (s->done == s->total)
        conclude(s);
}

#define FAR_SDS REAL(3000)

/* The share of a parameter's variance that lies about FAR_SDS of its sds out from the greatest mode, roughly. Unless
   that is tiny, the tail is as heavy as a Cauchy's, and no run can measure the sd. */
static real far_variance(Search *s, int j, real sd)
{
    const int d = s->size;
    const real *best = greatest_mode(s), reach = mul(sd, FAR_SDS);
    const real spread = real_sqrt(dot(j + 1, ROOT(best) + ENTRY(j, 0), ROOT(best) + ENTRY(j, 0)));
    real *x = s->trials, total = REAL(0), height, tangent;
    for (int side = 0; side < 2; side++) {
        const real value = side ? add(VALUES(best)[j], reach) : sub(VALUES(best)[j], reach);
        if (!less(range_of(s, j).lower, value) || !less(value, range_of(s, j).upper))
            continue;
        copy_reals(x, CENTRE(best), d);
        x[j] = coordinate_of(s, j, value);
        value_at(s, j, x[j], &tangent);
        assess(s, x, 0, 1, 0, &height);
        total = add(total, mul(real_exp(sub(height, best[HEIGHT])), real_abs(divide(reach, tangent))));
    }
    return divide(mul(total, square(FAR_SDS)), mul(spread, REAL(2.5)));
}

#define HEAVY_TAIL REAL(0.05)
