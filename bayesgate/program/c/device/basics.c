/* A sampler for the posterior of $title, written by bayesgate. Its header says how to use it. */

#include "$header"

#ifdef __GNUC__
#define OPTIONAL static __attribute__((noinline, unused))
#define HOT static inline __attribute__((always_inline, unused))
#define APART static __attribute__((noinline))
#else
#define OPTIONAL static
#define HOT static inline
#define APART static
#endif

/* C leaves this to the compiler, and all that are in use agree. */
typedef char shifts_to_the_right_keep_the_sign[(-1 >> 1) == -1 ? 1 : -1];

typedef model_sampler Sampler;
typedef model_state State;
typedef model_member Member;
typedef model_fixed fixed;

#define PARAMETERS MODEL_PARAMETERS
#define AXES MODEL_AXES
#define GROUPS MODEL_GROUPS
#define DIMENSIONS MODEL_DIMENSIONS
#define LANES 1
#define WIDTH 1
#define INDEPENDENT

/* A parameter's integers lie from `low` to `high`, and count units of 2^-fraction. `group` is -1 on an axis. */
typedef struct {
    fixed low, high, start;
    int16_t fraction, integer, group, stride;
} Parameter;

/* An axis has `finer` bits more than its parameter. Its knots end at a bound, or else beyond the format. */
typedef struct {
    fixed low, high;
    int16_t parameter, finer, bounded_below, bounded_above, gained, block;
} Axis;

typedef struct {
    int16_t first_cell, cells, first_slot, slots;
} Group;

/* The number of bits in a > 0. */
HOT int32_t length32(uint32_t a)
{
#if defined __GNUC__ && __SIZEOF_INT__ == 4
    return 32 - __builtin_clz(a);
#else
    int32_t length = 0;
    for (; a; a >>= 1)
        length++;
    return length;
#endif
}

HOT int32_t length64(uint64_t a)
{
    return a >> 32 ? 32 + length32((uint32_t)(a >> 32)) : length32((uint32_t)a);
}

OPTIONAL int64_t within(int64_t a, int64_t low, int64_t high)
{
    return a < low ? low : a > high ? high : a;
}

#define ROUND(turn) a += b, b = (b << turn | b >> (32 - turn)) ^ a

/* Four numbers of 16 bits for the present step, by Threefry-2x32 with 13 rounds. */
HOT void threefry(const Sampler *s, uint32_t block, uint32_t numbers[4])
{
    const uint32_t seed = s->seed, parity = 0x1BD11BDAu ^ seed ^ block;
    uint32_t a = s->step + seed, b = s->chain + block;
    ROUND(13), ROUND(15), ROUND(26), ROUND(6), a += block, b += parity + 1;
    ROUND(17), ROUND(29), ROUND(16), ROUND(24), a += parity, b += seed + 2;
    ROUND(13), ROUND(15), ROUND(26), ROUND(6), a += seed, b += block + 3;
    ROUND(17);
    numbers[0] = a & 0xFFFF, numbers[1] = a >> 16, numbers[2] = b & 0xFFFF, numbers[3] = b >> 16;
}
