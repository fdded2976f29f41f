/* Vectors with a chain in each lane, in the vector extensions that GCC and Clang share.

   The few instructions that those extensions cannot ask for are inline assembly, because <immintrin.h> alone
   takes longer to compile than most programs do. Every other processor gets the portable forms. */

#include <stdint.h>

#if defined __AVX512F__ && defined __AVX512CD__ && defined __AVX512DQ__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define VECTOR __attribute__((vector_size(4 * LANES)))

typedef int32_t v32 VECTOR;
typedef uint32_t u32 VECTOR;
typedef int64_t v64 VECTOR;
typedef uint64_t u64 VECTOR;
typedef int32_t unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define CHOOSE(flag, a, b) (((flag) & (a)) | (~(flag) & (b)))

INLINE int32_t length32(uint32_t a) { return 32 - __builtin_clz(a); }
INLINE int32_t length64(uint64_t a) { return 64 - __builtin_clzll(a); }
INLINE int64_t pair(int32_t low, int32_t high) { return (int64_t)((uint64_t)high << 32 | (uint32_t)low); }

INLINE v32 all32(int32_t a) { return (v32){0} + a; }
INLINE v64 all64(int64_t a) { return (v64){0} + a; }

INLINE v64 even(v32 a) { return (v64)((u64)a << 32) >> 32; }
INLINE v64 odd(v32 a) { return (v64)a >> 32; }
INLINE v32 join(v64 evens, v64 odds) { return (v32)(((u64)evens & 0xFFFFFFFFu) | (u64)odds << 32); }
INLINE v64 pair_even(v32 low, v32 high) { return (v64)join((v64)low, (v64)high); }
INLINE v64 pair_odd(v32 low, v32 high) { return (v64)join(odd(low), odd(high)); }

#define UNARY(name, type, op) \
    INLINE type name(type a) { type r; __asm__(op " %1, %0" : "=v"(r) : "v"(a)); return r; }
#define BINARY(name, result, type, op) \
    INLINE result name(type a, type b) { result r; __asm__(op " %2, %1, %0" : "=v"(r) : "v"(a), "v"(b)); return r; }

#if LANES >= 8
BINARY(min32, v32, v32, "vpminsd")
BINARY(max32, v32, v32, "vpmaxsd")
BINARY(product_even, v64, v32, "vpmuldq")
INLINE v64 product_odd(v32 a, v32 b) { return product_even((v32)((u64)a >> 32), (v32)((u64)b >> 32)); }
#else
INLINE v32 min32(v32 a, v32 b) { return CHOOSE(a < b, a, b); }
INLINE v32 max32(v32 a, v32 b) { return CHOOSE(a > b, a, b); }
INLINE v64 product_even(v32 a, v32 b) { return even(a) * even(b); }
INLINE v64 product_odd(v32 a, v32 b) { return odd(a) * odd(b); }
#endif

/* floor(a b / 2^drop), where that fits 32 bits and drop is at most 32. */
INLINE v32 scaled_product(v32 a, v32 b, int drop)
{
    const u64 low = (u64){0} + 0xFFFFFFFFu;
    return (v32)CHOOSE(low, (u64)product_even(a, b) >> drop, (u64)product_odd(a, b) << (32 - drop));
}

#if LANES == 16
INLINE v64 floor_shift(v64 a, int drop) { return a >> drop; }
BINARY(min64, v64, v64, "vpminsq")
BINARY(max64, v64, v64, "vpmaxsq")
UNARY(leading_zeros32, v32, "vplzcntd")
UNARY(leading_zeros64, v64, "vplzcntq")

/* A short table is searched in registers, 32 words at a time, which is faster than a gather. */
INLINE v32 among32(const int32_t *table, v32 index)
{
    const unaligned *words = (const unaligned *)table;
    __asm__("vpermi2d %2, %1, %0" : "+v"(index) : "v"((v32)words[0]), "m"(words[1]));
    return index;
}

#define AMONG(size, half, bit) \
    INLINE v32 among##size(const int32_t *table, v32 index) \
    { \
        const v32 upper = (v32)((u32)index << (31 - bit)) >> 31; \
        return CHOOSE(upper, among##half(table + half, index), among##half(table, index)); \
    }
AMONG(64, 32, 5)
AMONG(128, 64, 6)
AMONG(256, 128, 7)

INLINE v32 gather(const int32_t *table, v32 index)
{
    v32 words = {0};
    uint16_t pending = 0xFFFF;
    __asm__("vpgatherdd (%2,%3,4), %0%{%1%}" : "+&v"(words), "+Yk"(pending) : "r"(table), "v"(index));
    return words;
}

/* Every table is padded to a power of two, of at least 32 words. */
#define lookup(table, index, length) \
    (length <= 32 ? among32 : length <= 64 ? among64 : length <= 128 ? among128 : length <= 256 ? among256 : gather)( \
        table, index)
#else
/* There is no signed shift of 64 bits. In a sum of several, the compiler gathers the corrections into one. */
INLINE v64 floor_shift(v64 a, int drop)
{
    const uint64_t sign = (uint64_t)1 << 63;
    return (v64)((((u64)a ^ sign) >> drop) - (sign >> drop));
}

INLINE v64 min64(v64 a, v64 b) { return CHOOSE((v64)(a < b), a, b); }
INLINE v64 max64(v64 a, v64 b) { return CHOOSE((v64)(a > b), a, b); }

/* For a > 0. With the bit below its first one cleared, a float cannot round it up to the next power of two. */
INLINE v32 leading_zeros32(v32 a)
{
    typedef float floats VECTOR;
    return 158 - ((v32)__builtin_convertvector(a & ~(a >> 1), floats) >> 23);
}

INLINE v64 leading_zeros64(v64 a)
{
    for (int lane = 0; lane < LANES / 2; lane++)
        a[lane] = __builtin_clzll((uint64_t)a[lane]);
    return a;
}

#define FOUR(table, index, first) \
    table[index[first]], table[index[first + 1]], table[index[first + 2]], table[index[first + 3]]

INLINE v32 gather(const int32_t *table, v32 index)
{
#if LANES == 8
    return (v32){FOUR(table, index, 0), FOUR(table, index, 4)};
#else
    return (v32){FOUR(table, index, 0)};
#endif
}

#if LANES == 8
/* A short table is searched in registers, 8 words at a time. */
INLINE v32 among8(const int32_t *table, v32 index)
{
    __asm__("vpermd %1, %0, %0" : "+x"(index) : "m"(*(const unaligned *)table));
    return index;
}

#define AMONG(size, half, bit) \
    INLINE v32 among##size(const int32_t *table, v32 index) \
    { \
        v32 words = among##half(table, index); \
        __asm__("vblendvps %2, %1, %0, %0" : "+x"(words) : "x"(among##half(table + half, index)), \
                "x"((u32)index << (31 - bit))); \
        return words; \
    }
AMONG(16, 8, 3)
AMONG(32, 16, 4)
AMONG(64, 32, 5)

#define lookup(table, index, length) \
    (length <= 8 ? among8 : length <= 16 ? among16 : length <= 32 ? among32 : length <= 64 ? among64 : gather)( \
        table, index)
#else
#define lookup(table, index, length) gather(table, index)
#endif
#endif

/* Recomputes the slots of the state from `first` up to `end`. */
typedef struct {
    void (*find)(v32 *restrict state, const int32_t *const *restrict tables);
    int first, end;
} Unit;

const int32_t lanes = LANES;

#define ROUND(turn) a += b, b = (b << turn | b >> (32 - turn)) ^ a

/* Four numbers of 16 bits for each chain, by Threefry-2x32 with 13 rounds. */
INLINE void threefry(uint32_t seed, uint32_t block, uint32_t step, u32 chains, v32 numbers[4])
{
    const uint32_t parity = 0x1BD11BDAu ^ seed ^ block;
    u32 a = (u32){0} + (step + seed), b = chains + block;
    ROUND(13), ROUND(15), ROUND(26), ROUND(6), a += block, b += parity + 1;
    ROUND(17), ROUND(29), ROUND(16), ROUND(24), a += parity, b += seed + 2;
    ROUND(13), ROUND(15), ROUND(26), ROUND(6), a += seed, b += block + 3;
    ROUND(17);
    numbers[0] = (v32)(a & 0xFFFF), numbers[1] = (v32)(a >> 16);
    numbers[2] = (v32)(b & 0xFFFF), numbers[3] = (v32)(b >> 16);
}
