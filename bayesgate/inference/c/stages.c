/* ---- The stages one by one, for the compiler and for tests ---- */

bg_status bg_take_data(bg_sampler *s, const bg_array *data) { ATTEMPT(s, (forget_all(s), take_data(s, data))); }

/* A hasty search is good enough to choose formats by. */
bg_status bg_search(bg_sampler *s, uint64_t seed, int32_t count, int32_t hasty)
{
    ATTEMPT(s, (s->random = seed, s->hasty = hasty, find_pilot(s, count)));
}

const Pilot *bg_pilot_of(const bg_sampler *s) { return &s->pilot; }

/* Take a pilot of the same model and data in place of a search, and fit the proposal to it. */
bg_status bg_fit(bg_sampler *s, const Pilot *pilot)
{
    ATTEMPT(s, (s->pilot = *pilot, s->random = 0, fit_proposal(s, pilot->states, pilot->count, pilot->effective)));
}

bg_status bg_measure_precision(bg_sampler *s) { ATTEMPT(s, measure_at_pilot(s, 1)); }

bg_status bg_load(bg_sampler *s, const bg_engine *engine)
{
    ATTEMPT(s, (load_data(s, engine->load, engine->context), load_proposal(s, engine->load, engine->context)));
}

bg_status bg_locate(bg_sampler *s, const double *states, int32_t count, uint16_t *points)
{
    ATTEMPT(s, locate(s, states, count, points));
}

bg_status bg_log_densities(bg_sampler *s, const double *states, int32_t count, double *out)
{
    ATTEMPT(s, log_densities(s, states, count, out));
}

bg_status bg_summarise(bg_sampler *s, const double *x, int32_t draws, int32_t chains, bg_summary *out)
{
    ATTEMPT(s, summarise(s, x, (size_t)draws, (size_t)chains, out));
}

/* Run an integer graph's instructions on `count` states, a multiple of LANES. Its inputs and its results are
   [register][state], for the first registers and for those that `results` lists. */
void bg_evaluate(const Operation *code, int64_t *const *words, int64_t *registers, const int64_t *inputs,
                 int32_t input_count,
                 const int32_t *results, int32_t result_count, int64_t *out, int32_t count)
{
    for (int32_t first = 0; first < count; first += LANES) {
        for (int32_t k = 0; k < input_count; k++)
            memcpy(registers + k * LANES, inputs + k * count + first, LANES * sizeof *inputs);
        run_integers(code, words, registers);
        for (int32_t k = 0; k < result_count; k++)
            memcpy(out + k * count + first, registers + results[k] * LANES, LANES * sizeof *out);
    }
}

/* The reals that firmware's search needs. */
int32_t bg_search_size(int32_t size, int32_t modes) { return SEARCH_SIZE(size, modes, 1); }

static void count_regions(Sampler *s, const double *values, int32_t axes, int32_t count, int32_t *used)
{
    Region regions[MOST_SHAPES];
    forget_all(s);
    int32_t *order = TAKE(int32_t, count);
    for (int32_t i = 0; i < count; i++)
        order[i] = i;
    *used = cut_regions(s, values, NULL, axes, count, order, count, MOST_SHAPES, regions,
                        TAKE(double, 2 * axes * MOST_SHAPES));
}

/* Into how many regions some states fall, which are given as [axis][state]. */
bg_status bg_count_regions(bg_sampler *s, const double *values, int32_t axes, int32_t count, int32_t *used)
{
    ATTEMPT(s, count_regions(s, values, axes, count, used));
}
