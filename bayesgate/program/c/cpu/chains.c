/* The Metropolis step of bayesgate.program.golden, for a vector of chains.

   A state is SLOTS vectors: the chance, the coordinates, and what the units write. Each group of chains has
   two, the present one and the proposal, which are equal between steps. */

enum { FRESH = 0 };

/* As `_Run` in engine.py. */
typedef struct {
    const int32_t *const *tables;
    /* For each row of moves, and then for step 0: the number of coordinates that move, each with its move,
       and the number of units to recompute, followed by those. */
    const int32_t *const *plans;
    v32 *states;
    double *out; /* [VALUES][draws][chains], with `stride` from one value to the next */
    int64_t period, seed, chains, groups, first_kept, stride, thin;
} Run;

INLINE v32 accepts(const v32 *now, const v32 *next)
{
    const v32 threshold = next[THRESHOLD];
    const v64 evens = pair_even(next[WEIGHT], next[WEIGHT + 1]) + even(threshold);
    const v64 odds = pair_odd(next[WEIGHT], next[WEIGHT + 1]) + odd(threshold);
    const v32 likely = join((v64)(evens > pair_even(now[WEIGHT], now[WEIGHT + 1])),
                            (v64)(odds > pair_odd(now[WEIGHT], now[WEIGHT + 1])));
    return next[FAULTS] < now[FAULTS] - likely;
}

/* A value of 64 bits has its high half in the next slot. Doubles hold it exactly. */
INLINE void record(const Run *run, const v32 *now, int64_t group, int64_t draw)
{
    typedef double doubles __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
    const int64_t lanes = run->chains - group * LANES;
    double *out = run->out + draw * run->chains + group * LANES;
    for (int k = 0; k < VALUES; k++, out += run->stride) {
        const v32 *word = now + VALUE_SLOTS[k];
        doubles value = __builtin_convertvector(word[0], doubles);
        if (VALUE_BITS == 64)
            value += 0x1p32 * __builtin_convertvector(word[1] - (word[0] >> 31), doubles);
        if (lanes >= LANES)
            *(doubles *)out = value;
        else
            __builtin_memcpy(out, &value, (unsigned)lanes * sizeof *out);
    }
}

/* Take the steps from `begin` up to `end` in one group, and add to its counts of impossible draws and of
   overflows. */
void advance(const Run *run, int64_t group, int64_t begin, int64_t end, int64_t counts[2])
{
    v32 *const now = run->states + 2 * SLOTS * group, *const next = now + SLOTS;
    v32 chains = {0}, impossible = {0}, overflows = {0}, numbers[4];
    for (int lane = 0; lane < LANES; lane++)
        chains[lane] = (int32_t)group * LANES + lane;
    int64_t row = begin % run->period;
    int64_t draw = begin < run->first_kept ? 0 : (begin - run->first_kept + run->thin - 1) / run->thin;

    for (int64_t step = begin; step < end; step++, row = row + 1 < run->period ? row + 1 : 0) {
        const int32_t *const moves = run->plans[step ? row : run->period] + 1;
        const int32_t *const units = moves + 2 * moves[-1] + 1;
        int block = 0;
        threefry((uint32_t)run->seed, 0, (uint32_t)step, (u32)chains, numbers);
        next[0] = numbers[0];
        for (int k = 0; k < moves[-1]; k++) {
            const int slot = 1 + moves[2 * k], move = moves[2 * k + 1];
            if (slot / 4 != block)
                threefry((uint32_t)run->seed, block = slot / 4, (uint32_t)step, (u32)chains, numbers);
            const v32 random = numbers[slot % 4];
            next[slot] = move == FRESH ? random : (now[slot] + (((random ^ 0x8000) - 0x8000) >> move | 1)) & 0xFFFF;
        }
        for (int k = 0; k < units[-1]; k++)
            UNITS[units[k]].find(next, run->tables);

        overflows += next[OVERFLOW];
        const v32 accepted = step ? accepts(now, next) : all32(-1);
        for (int k = 0; k < moves[-1]; k++) {
            const int slot = 1 + moves[2 * k];
            now[slot] = next[slot] = CHOOSE(accepted, next[slot], now[slot]);
        }
        for (int k = 0; k < units[-1]; k++)
            for (int slot = UNITS[units[k]].first, last = UNITS[units[k]].end; slot < last; slot++)
                now[slot] = next[slot] = CHOOSE(accepted, next[slot], now[slot]);

        if (step == run->first_kept + draw * run->thin) {
            record(run, now, group, draw++);
            impossible -= now[FAULTS] > 0;
        }
    }
    for (int lane = 0; lane < LANES && chains[lane] < run->chains; lane++)
        counts[0] += impossible[lane], counts[1] += overflows[lane];
}
