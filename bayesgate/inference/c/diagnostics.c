/* ---- Convergence diagnostics, after Vehtari and others (Bayesian Analysis, 2021), as ArviZ computes them ----

   Each takes the draws of one value, as [draw][chain]. A step takes a few nanoseconds, so these must not take many
   more for a draw: they work in single precision, and rank by counting where they can. */

/* They need 8 bytes for a draw, and 36 more for up to 2^17 draws, which they may sort. */
#define DIAGNOSTIC_BYTES(draws) (8 * (draws) + 36 * real_min(draws, 1 << 17) + 65536)
#define DIRECT_LAGS 128

/* Draws as [part][length][chains]. Each part of a chain counts as a chain. */
typedef struct {
    float *x;
    size_t length, chains, parts;
    double between, variance, within;
} Series;

static double float_product(const float *a, const float *b, size_t count)
{
    double sum = 0;
    size_t i = 0;
    while (i + 8 * WIDTH <= count) {
        float parts[8 * WIDTH] = {0};
        for (const size_t end = count - i > 8192 ? i + 8192 : count; i + 8 * WIDTH <= end; i += 8 * WIDTH)
            UNROLLED for (int k = 0; k < 8 * WIDTH; k++)
                parts[k] += a[i + k] * b[i + k];
        UNROLLED for (int k = 0; k < 8 * WIDTH; k++)
            sum += parts[k];
    }
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double autocovariance(const Series *z, size_t lag)
{
    const size_t size = z->length * z->chains, skipped = lag * z->chains;
    double sum = 0;
    for (size_t part = 0; part < z->parts && lag < z->length; part++)
        sum += float_product(z->x + part * size, z->x + part * size + skipped, size - skipped);
    return sum / (double)(z->parts * size);
}

/* Take each chain's mean out of x. A vector unit works along the chains, and any other along one chain. */
static void centre_chains(float *restrict x, size_t length, size_t chains, double *means)
{
#if WIDTH > 1
    float sums[MAX_CHAINS];
    memset(means, 0, chains * sizeof *means);
    for (size_t first = 0; first < length; first += 1024) {
        memset(sums, 0, chains * sizeof *sums);
        for (size_t i = first; i < length && i < first + 1024; i++)
            for (size_t c = 0; c < chains; c++)
                sums[c] += x[i * chains + c];
        for (size_t c = 0; c < chains; c++)
            means[c] += sums[c] / (double)length;
    }
    for (size_t c = 0; c < chains; c++)
        sums[c] = (float)means[c];
    for (size_t i = 0; i < length; i++)
        for (size_t c = 0; c < chains; c++)
            x[i * chains + c] -= sums[c];
#else
    for (size_t c = 0; c < chains; c++) {
        double total = 0;
        UNROLLED for (size_t i = 0; i < length; i++)
            total += x[i * chains + c];
        const float mean = (float)(means[c] = total / (double)length);
        UNROLLED for (size_t i = 0; i < length; i++)
            x[i * chains + c] -= mean;
    }
#endif
}

static Series series_of(float *x, size_t parts, size_t length, size_t chains)
{
    Series z = {x, length, chains, parts, 0, 0, 0};
    double means[2 * MAX_CHAINS], sd;
    for (size_t part = 0; part < parts; part++)
        centre_chains(x + part * length * chains, length, chains, means + part * chains);
    const int count = (int)(parts * chains);
    mean_and_sd(means, count, &sd);
    z.between = count > 1 ? sd * sd * count / (count - 1) : 0;
    z.variance = autocovariance(&z, 0), z.within = z.variance * (double)length / (double)(length - 1);
    return z;
}

static double r_hat(const Series *z)
{
    if (z->within <= 1e-9 * z->between)
        return z->between > 1e-12 ? REAL_INFINITY : 1;
    return sqrt((double)(z->length - 1) / (double)z->length + z->between / z->within);
}

/* By Geyer's initial monotone sequence. Far out, where it changes slowly, one pair of lags stands for several. */
static double effective_size(const Series *z)
{
    const double size = (double)(z->parts * z->length * z->chains), total = z->variance + z->between;
    const size_t last = z->length < 5 ? 0 : (z->length - 1) / 2 * 2 - 2;
    double time = -1, least = REAL_INFINITY, even = 1;
    if (total <= 0)
        return size;
    for (size_t lag = 0, pairs; lag <= last; lag += 2 * pairs) {
        even = lag ? 1 - (z->within - autocovariance(z, lag)) / total : 1;
        const double pair = even + 1 - (z->within - autocovariance(z, lag + 1)) / total;
        if (pair <= 0 || lag == last)
            break;
        pairs = lag < DIRECT_LAGS ? 1 : lag / 64 < (last - lag) / 2 ? lag / 64 : (last - lag) / 2;
        time += 2 * (double)pairs * (least = real_min(least, pair));
    }
    return size / real_max(time + real_max(even, 0), 1 / log10(size));
}

static void scaled_offsets(const double *restrict x, size_t count, double centre, double scale, float *restrict out)
{
    UNROLLED for (size_t i = 0; i < count; i++)
        out[i] = (float)((x[i] - centre) * scale);
}

/* The effective sample size of a mean. It is infinite for a value that never moved. */
static double size_of_mean(Sampler *s, const double *x, size_t draws, size_t chains)
{
    char *top = s->top;
    float *offsets = TAKE(float, draws * chains);
    double low, high, mean = mean_and_extent(x, draws * chains, &low, &high);
    s->top = top;
    if (low == high)
        return REAL_INFINITY;
    scaled_offsets(x, draws * chains, mean, 1 / (high - low), offsets);
    const Series z = series_of(offsets, 1, draws, chains);
    return effective_size(&z);
}

/* Within 0.0005 (Abramowitz and Stegun, 26.2.23). */
static float normal_score(double rank, size_t count)
{
    const double share = (rank - 0.375) / ((double)count + 0.25), t = sqrt(-2 * log(real_min(share, 1 - share)));
    const double score = t - (2.515517 + t * (0.802853 + t * 0.010328)) /
        (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
    return (float)(share < 0.5 ? -score : score);
}

/* Draws whose distances from a middling one agree to a few bits share a class, and so a rank. That is finer than the
   diagnostics can feel, unless it ties many unequal draws, as in a narrow mode far from the others. */
typedef struct {
    int32_t *of_draw, *sizes, count;
    double *values;
} Classes;

static int count_classes(Sampler *s, const double *const *halves, size_t half, double reach, Classes *c)
{
    const int few = half < 2048, class_bits = few ? 3 : 5, side = (few ? 12 : 40) << class_bits;
    const int dropped = 23 - class_bits, least = (128 << class_bits) - side;
    double some[63];
    int32_t blurred = 0, most = 0;
    for (size_t k = 0; k < 63; k++)
        some[k] = halves[k % 2][k * ((half / 63 - 1) | 1)];
    const double centre = select_rank(some, 63, 31), scale = ldexp(1, -ilogb(reach) - 1);
    c->count = 2 * side + 1, c->sizes = ZEROS(int32_t, 2 * c->count), c->values = TAKE(double, c->count);
    for (int part = 0; part < 2; part++) {
        const double *restrict x = halves[part];
        int32_t *restrict out = c->of_draw + part * half;
        UNROLLED for (size_t i = 0; i < half; i++) {
            const float offset = (float)((x[i] - centre) * scale);
            int32_t bits;
            memcpy(&bits, &offset, 4);
            const int32_t size = ((bits & INT32_MAX) >> dropped) - least, kept = size < 0 ? 0 : size;
            out[i] = side + (bits < 0 ? -kept : kept), blurred |= bits;
        }
    }
    /* Two sets of counts, so that equal neighbours do not wait for each other. */
    int32_t *restrict first = c->sizes, *restrict second = first + c->count;
    UNROLLED for (const int32_t *restrict own = c->of_draw; own < c->of_draw + half; own++)
        first[own[0]]++, second[own[half]]++;
    for (int k = 0; k < c->count; k++) {
        const int size = k < side ? side - k : k - side;
        if ((c->sizes[k] += c->sizes[c->count + k]))
            c->values[k] = (k < side ? -1 : k > side) * ((1 << class_bits) + size % (1 << class_bits)) *
                power_of_two(size >> class_bits);
        most = c->sizes[k] > most ? c->sizes[k] : most;
    }
    return (size_t)most <= half / (few ? 7 : 20) || !(blurred & ((1 << dropped) - 1)) || half > 1 << 16;
}

/* A class for each value. */
static void sort_classes(Sampler *s, const double *const *halves, size_t half, Classes *c)
{
    const int32_t count = (int32_t)(2 * half);
    double *x = TAKE(double, count);
    int32_t *order = TAKE(int32_t, count);
    c->sizes = TAKE(int32_t, 2 * count), c->values = TAKE(double, count), c->count = 0;
    for (int32_t i = 0; i < count; i++)
        x[i] = halves[i >= (int32_t)half][(size_t)i % half], order[i] = i;
    sort_positions(x, order, count, c->sizes);
    for (int32_t i = 0; i < count; i++) {
        if (!i || x[order[i]] != x[order[i - 1]])
            c->values[c->count] = x[order[i]], c->sizes[c->count++] = 0;
        c->of_draw[order[i]] = c->count - 1, c->sizes[c->count - 1]++;
    }
}

/* For each class, the normal score of its rank, and that of the rank of its distance from the median. */
static void score_classes(const Classes *c, size_t count, float *bulk, float *tails)
{
    double reached = 0, median = 0;
    int32_t up = 0;
    for (int32_t k = 0; k < c->count; reached += c->sizes[k++]) {
        if (c->sizes[k])
            bulk[k] = normal_score(reached + (c->sizes[k] + 1) / 2.0, count);
        for (int middle = 0; middle < 2; middle++)
            if (reached < (double)(count / 2 + middle) && reached + c->sizes[k] >= (double)(count / 2 + middle))
                median += c->values[k] / 2, up = k;
    }
    reached = 0;
    for (int32_t down = up - 1; reached < (double)count;) {
        while (down >= 0 && !c->sizes[down])
            down--;
        while (up < c->count && !c->sizes[up])
            up++;
        const double left = down < 0 ? REAL_INFINITY : median - c->values[down],
            right = up == c->count ? REAL_INFINITY : c->values[up] - median;
        const int32_t size = (left <= right ? c->sizes[down] : 0) + (right <= left ? c->sizes[up] : 0);
        const float score = normal_score(reached + (size + 1) / 2.0, count);
        if (left <= right)
            tails[down--] = score;
        if (right <= left)
            tails[up++] = score;
        reached += size;
    }
}

/* The last three fields are NaN for a value that never moved. */
static void summarise(Sampler *s, const double *x, size_t draws, size_t chains, bg_summary *out)
{
    const size_t count = draws * chains, length = draws / 2, half = length * chains;
    const double *const halves[2] = {x, x + count - half};
    char *top = s->top;
    double low, high, mean = mean_and_extent(x, count, &low, &high);
    out->mean = low == high && is_finite(mean) ? low : mean, out->sd = 0 * (high - low + mean);
    out->ess = out->r_hat = out->sd_error = REAL_NAN;
    if (low == high || !is_finite(high - low + mean))
        return;
    const double unit = ldexp(1, ilogb(high - low));
    float *restrict work = TAKE(float, count);
    scaled_offsets(x, count, mean, 1 / unit, work);
    const double variance = float_product(work, work, count) / (double)count;
    out->sd = unit * sqrt(variance * (double)count / (double)(count - 1)), s->top = top;
    if (draws < MIN_DRAWS)
        return;
    /* No value between two ends has a greater variance than one that is always at one of them. Its ranks, folded ranks
       and squares are then all a line of the value itself. */
    const int two_valued = variance * unit * unit > (1 - 1e-4) * (mean - low) * (high - mean) &&
        high - low == rint(high - low);
    double kurtosis = square(low + high - 2 * mean) / ((mean - low) * (high - mean));
    if (!two_valued) {
        const float inverse = (float)(1 / variance);
        UNROLLED for (size_t i = 0; i < count; i++)
            work[i] = work[i] * work[i] * inverse - 1;
        kurtosis = float_product(work, work, count) / (double)count;
    }
    memmove(work + half, work + count - half, (count - 2 * half ? half : 0) * sizeof *work);
    Series z = series_of(work, 2, length, chains);
    out->ess = effective_size(&z), out->r_hat = r_hat(&z), out->sd_error = sqrt(kurtosis / out->ess) / 2;
    if (two_valued)
        return;

    s->top = (char *)(work + count);
    Classes c = {TAKE(int32_t, 2 * half), NULL, 0, NULL};
    if (half < 512 || !count_classes(s, halves, half, high - low, &c))
        sort_classes(s, halves, half, &c);
    float *scores = TAKE(float, 2 * c.count);
    score_classes(&c, 2 * half, scores, scores + c.count);
    for (int folded = 0; folded < 2; folded++) {
        const float *restrict table = scores + folded * c.count;
        UNROLLED for (size_t i = 0; i < 2 * half; i++)
            work[i] = table[c.of_draw[i]];
        z = series_of(work, 2, length, chains);
        out->r_hat = folded ? real_max(out->r_hat, r_hat(&z)) : r_hat(&z);
        out->ess = folded ? out->ess : effective_size(&z);
    }
    s->top = top;
}
