/* ---- Real numbers on a processor that has them ----

   The files that firmware shares are written with these functions, which it defines in integers. */

#include <math.h>
#include <setjmp.h>
#include <string.h>

#if defined __x86_64__ || defined __aarch64__
#define WIDTH 4
#else
#define WIDTH 1
#endif
#define LANES 16

#define HOT static inline __attribute__((always_inline, unused))
/* Before a loop whose turns do not depend on each other. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif
/* Before a loop with a short body, to spare its branches and keep partial sums in registers. */
#if WIDTH == 1
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define UNROLLED
#endif

typedef double real, model_real;
typedef int32_t Index;

#define REAL(x) ((double)(x))
#define REAL_INFINITY ((double)INFINITY)
#define REAL_NAN ((double)NAN)

HOT real add(real a, real b) { return a + b; }
HOT real sub(real a, real b) { return a - b; }
HOT real mul(real a, real b) { return a * b; }
HOT real divide(real a, real b) { return a / b; }
HOT real square(real a) { return a * a; }
HOT real negative(real a) { return -a; }
HOT real whole(int32_t a) { return a; }
HOT real either(int first, real a, real b) { return first ? a : b; }
HOT real truth(int holds) { return holds ? 1.0 : 0.0; }
HOT int less(real a, real b) { return a < b; }
HOT int at_most(real a, real b) { return a <= b; }
HOT int is_nan(real a) { return a != a; }
HOT int is_true(real a) { return a != 0; }
HOT int is_finite(real a) { return fabs(a) < REAL_INFINITY; }
HOT real real_abs(real a) { return fabs(a); }
HOT real real_min(real a, real b) { return b < a ? b : a; }
HOT real real_max(real a, real b) { return b > a ? b : a; }
HOT real real_sqrt(real a) { return sqrt(a); }
HOT real real_floor(real a) { return floor(a); }
HOT real real_exp(real a) { return exp(a); }
HOT real real_log(real a) { return log(a); }
HOT int is_index(real a, int32_t count) { return a >= 0 && a < count; }
HOT int32_t index_of(real a, int32_t most) { return a > 0 ? a < most ? (int32_t)a : most : 0; }
HOT double within(double a, double low, double high) { return real_min(real_max(low, a), high); }

HOT uint64_t bits_of(double a) { uint64_t bits; memcpy(&bits, &a, 8); return bits; }
HOT double from_bits(uint64_t bits) { double a; memcpy(&a, &bits, 8); return a; }

/* A 32-bit ARM would call its library for each of these. The first is for |n| < 1023, the others for |a| < 2^51. */
HOT double power_of_two(int n) { return from_bits((uint64_t)(1023 + n) << 52); }
HOT double nearest(double a) { return (a + 0x1.8p52) - 0x1.8p52; }
HOT int64_t nearest_word(double a) { return (int64_t)(bits_of(a + 0x1.8p52) - bits_of(0x1.8p52)); }

#if WIDTH == 1
#define lane_exp exp
#define lane_log log
#else
/* These two have no branches and no calls, so that they work on several lanes at once. */
#define LOG_TWO_HIGH 6.93147180369123816490e-01
#define LOG_TWO_LOW 1.90821492927058770002e-10

HOT real lane_exp(real a)
{
    const double x = within(a, -708, 709), shifted = x * 1.4426950408889634 + 0x1.8p52, octaves = shifted - 0x1.8p52;
    const double r = x - octaves * LOG_TWO_HIGH - octaves * LOG_TWO_LOW, r2 = r * r, r4 = r2 * r2;
    const double low = (1 + r) + r2 * (1 / 2. + r * (1 / 6.)),
        middle = (1 / 24. + r * (1 / 120.)) + r2 * (1 / 720. + r * (1 / 5040.));
    const double high = (1 / 40320. + r * (1 / 362880.)) + r2 *
        (1 / 3628800. + r * (1 / 39916800.) + r2 * (1 / 479001600.));
    const double result = (low + r4 * (middle + r4 * high)) * from_bits((bits_of(shifted) + 1023) << 52);
    return a < -708 ? 0 : a > 709 ? REAL_INFINITY : result;
}

/* For f near 1, log f is 2 (t + t^3 / 3 + ...) with t = (f - 1) / (f + 1). */
HOT real lane_log(real a)
{
    const uint64_t root_half = UINT64_C(0x3FE6A09E667F3BCD), moved = bits_of(a) + (bits_of(1) - root_half);
    const double octaves = from_bits(moved >> 52 | bits_of(0x1p52)) - (0x1p52 + 1023);
    const double f = from_bits((moved << 12 >> 12) + root_half), t = (f - 1) / (f + 1), u = t * t, u2 = u * u,
        u4 = u2 * u2;
    const double series = (2 / 3. + u * (2 / 5.)) + u2 * (2 / 7. + u * (2 / 9.)) + u4 *
        ((2 / 11. + u * (2 / 13.)) + u2 * (2 / 15. + u * (2 / 17.)) + u4 * (2 / 19.));
    const double result = octaves * LOG_TWO_HIGH + (2 * t + (t * u * series + octaves * LOG_TWO_LOW));
    const double unusual = a == 0 ? -REAL_INFINITY : a > 0 ? a : REAL_NAN;
    return (a > 0) & (a < REAL_INFINITY) ? result : unusual;
}
#endif

static double inner_product(const double *a, const double *b, size_t count)
{
    double parts[2 * WIDTH] = {0}, sum = 0;
    size_t i = 0;
    for (; i + 2 * WIDTH <= count; i += 2 * WIDTH)
        UNROLLED for (int k = 0; k < 2 * WIDTH; k++)
            parts[k] += a[i + k] * b[i + k];
    for (; i < count; i++)
        sum += a[i] * b[i];
    UNROLLED for (int k = 0; k < 2 * WIDTH; k++)
        sum += parts[k];
    return sum;
}

/* The mean, and the least and greatest value. */
static double mean_and_extent(const double *x, size_t count, double *low, double *high)
{
    double least = x[0], most = x[0], sum = 0;
    size_t i = 0;
#if WIDTH > 1
    double sums[2 * WIDTH] = {0}, lows[2 * WIDTH], highs[2 * WIDTH];
    for (int k = 0; k < 2 * WIDTH; k++)
        lows[k] = highs[k] = x[0];
    for (; i + 2 * WIDTH <= count; i += 2 * WIDTH)
        for (int k = 0; k < 2 * WIDTH; k++)
            sums[k] += x[i + k], lows[k] = real_min(lows[k], x[i + k]), highs[k] = real_max(highs[k], x[i + k]);
    for (int k = 0; k < 2 * WIDTH; k++)
        sum += sums[k], least = real_min(least, lows[k]), most = real_max(most, highs[k]);
#endif
    UNROLLED for (; i < count; i++)
        sum += x[i], least = real_min(least, x[i]), most = real_max(most, x[i]);
    *low = least, *high = most;
    return sum / (double)count;
}

/* The mean. The sd goes into `sd`. */
static double mean_and_sd(const double *x, int count, double *sd)
{
    double sum = 0, squares = 0;
    for (int i = 0; i < count; i++)
        sum += x[i] - x[0], squares += square(x[i] - x[0]);
    *sd = sqrt(real_max(squares / count - square(sum / count), 0));
    return x[0] + sum / count;
}

/* The value that would stand at `rank` if x were sorted, by Hoare's selection. It reorders x. */
static double select_rank(double *x, size_t count, size_t rank)
{
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1;
    while (low < high) {
        const double pivot = x[rank];
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (x[i] < pivot)
                i++;
            while (pivot < x[j])
                j--;
            if (i <= j) {
                const double swapped = x[i];
                x[i++] = x[j], x[j--] = swapped;
            }
        }
        low = j < (ptrdiff_t)rank ? i : low, high = (ptrdiff_t)rank < i ? j : high;
    }
    return x[rank];
}

/* The same, leaving x as it is. A few of its values show roughly where the rank lies, so that only those near it are
   copied into `spare`. */
static double find_rank(const double *x, size_t count, size_t rank, double *spare)
{
    enum { FEW = 96 };
    const double share = (double)rank / (double)count, margin = 1 + 2.5 * sqrt(FEW * share * (1 - share));
    double ends[2] = {-REAL_INFINITY, REAL_INFINITY};
    for (size_t k = 0; k < FEW && count > 4 * FEW; k++)
        spare[k] = x[k * ((count / FEW - 1) | 1)];
    for (int side = 0; side < 2 && count > 4 * FEW; side++) {
        const double place = FEW * share + (side ? margin : -margin);
        ends[side] = place >= 0 && place < FEW ? select_rank(spare, FEW, (size_t)place) : ends[side];
    }
    for (;;) {
        const double low = ends[0], high = ends[1];
        size_t under = 0, at_low = 0, kept = 0, at_high = 0;
        UNROLLED for (size_t i = 0; i < count; i++)
            if (x[i] > high)
                continue;
            else if (x[i] <= low)
                under += x[i] < low, at_low += x[i] == low;
            else if (x[i] < high)
                spare[kept++] = x[i];
            else
                at_high++;
        const size_t rest = rank - under;
        if (rank >= under && rest < at_low + kept + at_high)
            return rest < at_low ? low : rest < at_low + kept ? select_rank(spare, kept, rest - at_low) : high;
        ends[rank >= under] = rank >= under ? REAL_INFINITY : -REAL_INFINITY;
    }
}

/* Sort the positions in `order` by x, which is finite. They are dealt into as many buckets, and a crowded bucket is
   dealt again. `spare` holds twice their number. */
static void sort_positions(const double *x, int32_t *order, int32_t count, int32_t *spare)
{
    double low = REAL_INFINITY, high = -REAL_INFINITY;
    for (int32_t i = 0; i < count && count > 24; i++)
        low = real_min(low, x[order[i]]), high = real_max(high, x[order[i]]);
    if (count > 24 && low == high)
        return;
    const double scale = (count - 1) / (high - low);
    if (count > 24 && scale > 0 && is_finite(scale)) {
        int32_t *dealt = spare, *ends = spare + count;
        memset(ends, 0, (size_t)count * sizeof *ends);
        for (int32_t i = 0; i < count; i++)
            ends[(int32_t)((x[order[i]] - low) * scale)]++;
        for (int32_t k = 1; k < count; k++)
            ends[k] += ends[k - 1];
        for (int32_t i = 0; i < count; i++)
            dealt[--ends[(int32_t)((x[order[i]] - low) * scale)]] = order[i];
        memcpy(order, dealt, (size_t)count * sizeof *order);
        for (int32_t first = 0, end = 1; end <= count; end++)
            if (end == count || (int32_t)((x[order[end]] - low) * scale) != (int32_t)((x[order[first]] - low) *
                scale)) {
                if (end - first > 24)
                    sort_positions(x, order + first, end - first, spare);
                first = end;
            }
    }
    for (int32_t i = 1; i < count; i++) {
        const int32_t position = order[i];
        int32_t j = i;
        for (; j && x[order[j - 1]] > x[position]; j--)
            order[j] = order[j - 1];
        order[j] = position;
    }
}
