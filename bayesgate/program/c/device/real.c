/* ---- Real numbers, in integers ----

   Reducing data, searching, fitting the proposal and checking the formats take a range that no one format has. They
   use the layout and the rounding of IEEE 754 doubles, with subnormal numbers as zero. A chain's steps use none of
   it. */

typedef model_real real;

#define REAL_SIGN UINT64_C(0x8000000000000000)
#define REAL_INFINITY UINT64_C(0x7FF0000000000000)
#define REAL_NAN UINT64_C(0x7FF8000000000000)
#define REAL_ONE UINT64_C(0x3FF0000000000000)
#define REAL_LIMIT (INT64_C(1) << 62)

/* The exponent of a mantissa whose leading one is at bit 62 and stands for 1. */
#define BIAS 1023

HOT int32_t exponent(real a) { return (int32_t)(a >> 52 & 0x7FF); }
HOT uint64_t mantissa(real a) { return (a << 11 | REAL_SIGN) >> 1; }
HOT real real_abs(real a) { return a & ~REAL_SIGN; }
HOT int is_nan(real a) { return real_abs(a) > REAL_INFINITY; }
HOT int is_finite(real a) { return exponent(a) != 0x7FF; }
HOT int is_true(real a) { return exponent(a) != 0; }
HOT real truth(int holds) { return holds ? REAL_ONE : 0; }
HOT real negative(real a) { return a ^ REAL_SIGN; }
HOT real either(int first, real a, real b) { return first ? a : b; }

/* The leading one of `digits` is at bit 62. */
HOT real packed(uint64_t sign, int32_t power, uint64_t digits)
{
    if ((uint32_t)(power - 1) >= 0x7FE)
        return power <= 0 ? sign : sign | REAL_INFINITY;
    return sign | (((uint64_t)(power - 1) << 52) + ((digits + 0x1FF + (digits >> 10 & 1)) >> 10));
}

OPTIONAL real rounded(uint64_t sign, int32_t power, uint64_t digits)
{
    if (!digits)
        return 0;
    const int32_t length = length64(digits);
    return packed(sign, power + length - 63, length == 64 ? digits >> 1 | (digits & 1) : digits << (63 - length));
}

/* a / 2^fraction. */
OPTIONAL real from_fixed(int64_t a, int32_t fraction)
{
    return rounded(a < 0 ? REAL_SIGN : 0, BIAS + 62 - fraction, a < 0 ? 0 - (uint64_t)a : (uint64_t)a);
}

/* a 2^fraction to the nearest integer, or REAL_LIMIT with its sign if that is too great. */
OPTIONAL int64_t to_fixed(real a, int32_t fraction)
{
    const int32_t drop = BIAS + 62 - fraction - exponent(a);
    const uint64_t digits = mantissa(a);
    int64_t size = REAL_LIMIT;
    if (drop > 63 || !is_true(a))
        return 0;
    if (drop > 0 && is_finite(a))
        size = (int64_t)((digits + (UINT64_C(1) << (drop - 1)) - 1 + (digits >> drop & 1)) >> drop);
    return a & REAL_SIGN ? -size : size;
}

OPTIONAL real whole(int64_t a) { return from_fixed(a, 0); }

OPTIONAL int less(real a, real b)
{
    if (is_nan(a) || is_nan(b) || !(is_true(a) || is_true(b)))
        return 0;
    return (a & REAL_SIGN ? ~a : a | REAL_SIGN) < (b & REAL_SIGN ? ~b : b | REAL_SIGN);
}

OPTIONAL int at_most(real a, real b) { return !is_nan(a) && !is_nan(b) && !less(b, a); }
OPTIONAL real real_min(real a, real b) { return is_nan(a) || less(a, b) ? a : b; }
OPTIONAL real real_max(real a, real b) { return is_nan(a) || less(b, a) ? a : b; }

OPTIONAL real add(real a, real b)
{
    const real large = real_abs(a) < real_abs(b) ? b : a, small = a ^ b ^ large;
    if (!is_finite(large))
        return (a ^ b) == REAL_SIGN ? REAL_NAN : large;
    if (!is_true(small))
        return large;
    const int32_t gap = exponent(large) - exponent(small);
    const uint64_t digits = mantissa(small);
    /* A last bit that is set stands for all that was shifted out. */
    const uint64_t aligned = gap <= 10 ? digits >> gap : gap > 62 ? 1 : digits >> gap | (digits << (64 - gap) != 0);
    uint64_t sum = (a ^ b) & REAL_SIGN ? mantissa(large) - aligned : mantissa(large) + aligned;
    int32_t power = exponent(large);
    if (sum >> 63)
        sum = sum >> 1 | (sum & 1), power++;
    else if (!(sum >> 61))
        return rounded(large & REAL_SIGN, power, sum);
    else if (!(sum >> 62))
        sum <<= 1, power--;
    return packed(large & REAL_SIGN, power, sum);
}

OPTIONAL real sub(real a, real b) { return add(a, b ^ REAL_SIGN); }

/* The upper half of a product, less up to 2. */
HOT uint64_t high_product(uint64_t a, uint64_t b)
{
    const uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    return a1 * b1 + (a1 * b0 >> 32) + (a0 * b1 >> 32);
}

OPTIONAL real mul(real a, real b)
{
    const uint64_t sign = (a ^ b) & REAL_SIGN;
    if ((uint32_t)(exponent(a) - 1) >= 0x7FE || (uint32_t)(exponent(b) - 1) >= 0x7FE) {
        const int zero = !is_true(a) || !is_true(b), finite = is_finite(a) && is_finite(b);
        return finite ? sign : zero || is_nan(a) || is_nan(b) ? REAL_NAN : sign | REAL_INFINITY;
    }
    const uint32_t a0 = (uint32_t)a, a1 = ((uint32_t)(a >> 32) & 0xFFFFF) | 0x100000;
    const uint32_t b0 = (uint32_t)b, b1 = ((uint32_t)(b >> 32) & 0xFFFFF) | 0x100000;
    const uint64_t low = (uint64_t)a0 * b0, middle = (low >> 32) + (uint64_t)a0 * b1 + (uint64_t)a1 * b0;
    const uint64_t high = (middle >> 32) + (uint64_t)a1 * b1;
    const uint64_t digits = high << 21 | (uint32_t)middle >> 11 | (((uint32_t)middle << 21 | (uint32_t)low) != 0);
    const int32_t power = exponent(a) + exponent(b) - BIAS;
    return digits >> 62 ? packed(sign, power + 1, digits) : packed(sign, power, digits << 1);
}

OPTIONAL real square(real a) { return mul(a, a); }

OPTIONAL real divide(real a, real b)
{
    const uint64_t sign = (a ^ b) & REAL_SIGN, divisor = mantissa(b) >> 10;
    const int infinite = !is_finite(a) || !is_true(b), zero = !is_true(a) || !is_finite(b);
    uint64_t rest = mantissa(a) >> 10, quotient = 0;
    if (is_nan(a) || is_nan(b) || (infinite && zero))
        return REAL_NAN;
    if (infinite || zero)
        return zero ? sign : sign | REAL_INFINITY;
    /* Long division, 28 bits at a time. Each digit is guessed from a reciprocal that is a little too small. */
    const uint32_t inverse = (uint32_t)(REAL_SIGN / ((divisor >> 21) + 1));
    for (int place = 0; place < 2; place++) {
        const uint32_t digit = (uint32_t)((uint64_t)(uint32_t)(rest >> 22) * inverse >> 34);
        quotient = (quotient << 28) + digit, rest = (rest << 28) - digit * divisor;
        for (; rest >= divisor; rest -= divisor)
            quotient++;
    }
    return rounded(sign, exponent(a) - exponent(b) + BIAS + 6, quotient | (rest != 0));
}

/* Newton's method gives 16 bits, 32 and then 56, which what is left over puts right. */
OPTIONAL real real_sqrt(real a)
{
    if (!is_true(a) || a >= REAL_INFINITY)
        return is_true(a) && a != REAL_INFINITY ? REAL_NAN : a;
    const int32_t power = exponent(a) - BIAS;
    const uint64_t digits = mantissa(a) << (power & 1);
    const uint32_t top = (uint32_t)(digits >> 32);
    uint32_t rough = 0x5800 + top / 0x18000;
    for (int n = 0; n < 3; n++)
        rough = (rough + top / rough) >> 1;
    int64_t root = (int64_t)rough << 16, rest = 0;
    root += (int64_t)(digits - (uint64_t)root * (uint64_t)root) / (2 * root);
    root = root * 0x1000000 + (int64_t)(digits - (uint64_t)root * (uint64_t)root) * 0x800000 / root;
    for (rest = (int64_t)((digits << 48) - (uint64_t)root * (uint64_t)root); rest < 0; rest += 2 * root + 1)
        root--;
    for (; rest > 2 * root; root++)
        rest -= 2 * root + 1;
    return rounded(0, (power >> 1) + BIAS + 6, 2 * (uint64_t)root | (rest != 0));
}

OPTIONAL real real_floor(real a)
{
    if (exponent(a) < BIAS)
        return is_true(a) && a & REAL_SIGN ? REAL_SIGN | REAL_ONE : 0;
    const uint64_t fraction = exponent(a) < BIAS + 52 ? (UINT64_C(1) << (BIAS + 52 - exponent(a))) - 1 : 0;
    return (a & REAL_SIGN ? a + fraction : a) & ~fraction;
}

#define LOG_TWO UINT64_C(0xB17217F7D1CF79AC) /* in units of 2^-64, as are the terms of the series */

/* 2^(k / 16), in units of 2^-62. */
static const uint64_t SIXTEENTHS[16] = {
    UINT64_C(0x4000000000000000), UINT64_C(0x42D561B3E6243D8A), UINT64_C(0x45CAE0F1F545EB73),
    UINT64_C(0x48E1E9B9D588E19B), UINT64_C(0x4C1BF828C6DC54B7), UINT64_C(0x4F7A993048D088D6),
    UINT64_C(0x52FF6B54D8A89C75), UINT64_C(0x56AC1F752150A563), UINT64_C(0x5A827999FCEF3242),
    UINT64_C(0x5E8451CFAC061B5F), UINT64_C(0x62B39508AA836D6E), UINT64_C(0x6712460A8FC24071),
    UINT64_C(0x6BA27E656B4EB57A), UINT64_C(0x70666F76154A7088), UINT64_C(0x75606373EE921C97),
    UINT64_C(0x7A92BE8A92436616)
};

/* By Taylor's series, for what is left after whole sixteenths of an octave. */
OPTIONAL real real_exp(real a)
{
    static const uint64_t TERMS[] = {UINT64_MAX / 720, UINT64_MAX / 120, UINT64_MAX / 24, UINT64_MAX / 6,
                                     UINT64_MAX / 2};
    if (exponent(a) >= BIAS + 10)
        return is_nan(a) ? a : a & REAL_SIGN ? 0 : REAL_INFINITY;
    const int64_t octaves = to_fixed(mul(a, UINT64_C(0x3FF71547652B82FE)), 51); /* over log 2 */
    const uint64_t rest = high_product((uint64_t)octaves << 17 >> 4, LOG_TWO), base = SIXTEENTHS[octaves >> 47 & 15];
    uint64_t sum = UINT64_MAX / 5040;
    for (int n = 0; n < 5; n++)
        sum = TERMS[n] + high_product(sum, rest);
    sum = rest + high_product(high_product(sum, rest), rest);
    return rounded(0, BIAS + (int32_t)(octaves >> 51), base + high_product(base, sum));
}

/* For f near 1, log f is 2 (t + t^3 / 3 + ...) with t = (f - 1) / (f + 1). */
OPTIONAL real real_log(real a)
{
    static const uint64_t TERMS[] = {UINT64_MAX / 19, UINT64_MAX / 17, UINT64_MAX / 15, UINT64_MAX / 13,
                                     UINT64_MAX / 11, UINT64_MAX / 9, UINT64_MAX / 7, UINT64_MAX / 5, UINT64_MAX / 3};
    if (!is_true(a) || a >= REAL_INFINITY)
        return !is_true(a) ? REAL_SIGN | REAL_INFINITY : a == REAL_INFINITY ? a : REAL_NAN;
    const int32_t high = mantissa(a) > UINT64_C(0x5A82) << 48;
    const real f = packed(0, BIAS - high, mantissa(a)), t = divide(sub(f, REAL_ONE), add(f, REAL_ONE));
    const uint64_t squared = (uint64_t)to_fixed(square(t), 64);
    uint64_t sum = 0;
    for (int n = 0; n < 9; n++)
        sum = high_product(sum + TERMS[n], squared);
    return add(mul(whole(exponent(a) - BIAS + high), UINT64_C(0x3FE62E42FEFA39EF) /* log 2 */),
               mul(t, packed(0, BIAS + 1, REAL_LIMIT + (sum >> 2))));
}

#define lane_exp real_exp
#define lane_log real_log

/* An index or a count, held within its range. */
OPTIONAL int32_t index_of(real a, int32_t most)
{
    return is_nan(a) ? 0 : (int32_t)within(to_fixed(real_floor(a), 0), 0, most);
}

OPTIONAL int is_index(real a, int32_t count) { return at_most(0, a) && less(a, whole(count)); }

int64_t model_ratio(int64_t numerator, int64_t denominator, int fraction, int64_t limit)
{
    return within(to_fixed(divide(whole(numerator), whole(denominator)), fraction), -limit, limit);
}
