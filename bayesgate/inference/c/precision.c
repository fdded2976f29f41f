/* ---- The precision check ----

   The integer graph's log density is held against the model's, where the posterior lies. If it is off by an error of
   standard deviation e, no mean is off by much more than e of its own standard deviation. That leaves the states
   which the graph refuses though the model allows them. */

#define EACH_WORD(expression) \
    INDEPENDENT for (int l = 0; l < LANES; l++) \
        to[l] = (expression); \
    break

HOT int64_t word_within(int64_t a, int64_t low, int64_t high) { return a < low ? low : a > high ? high : a; }

/* The operations of `bayesgate.fixed.ops`. The parameters' integers are in the first registers. Returns the last
   instruction, whose arguments are the log density and the number of faults. */
static const Operation *run_integers(const Operation *o, int64_t *const *words, int64_t *registers)
{
    const Operation *loop = NULL;
    int32_t row = 0, rows = 0;
    for (;; o++) {
        int64_t *to = registers + o->to * LANES;
        const int64_t *a = registers + o->a * LANES, *b = registers + o->b * LANES, *c = registers + o->c * LANES,
            *table, n = o->n;
        switch (o->op) {
        case OP_CONST: EACH_WORD(n);
        case OP_COPY: EACH_WORD(a[l]);
        case OP_ADD: EACH_WORD(a[l] + b[l]);
        case OP_SUB: EACH_WORD(a[l] - b[l]);
        case OP_MUL: EACH_WORD(a[l] * b[l] >> (n < 63 ? n : 63));
        case OP_MIN: EACH_WORD(a[l] < b[l] ? a[l] : b[l]);
        case OP_MAX: EACH_WORD(a[l] > b[l] ? a[l] : b[l]);
        case OP_LT: EACH_WORD(a[l] < b[l]);
        case OP_EQ: EACH_WORD(a[l] == b[l]);
        case OP_AND: EACH_WORD(a[l] & b[l]);
        case OP_OR: EACH_WORD(a[l] | b[l]);
        case OP_NOT: EACH_WORD(a[l] ^ 1);
        case OP_SELECT: EACH_WORD(a[l] ? b[l] : c[l]);
        case OP_PICK: EACH_WORD(registers[o->options[a[l]] * LANES + l]);
        case OP_SHIFT: EACH_WORD(n >= 0 ? (int64_t)((uint64_t)a[l] << n) : a[l] >> (n > -63 ? -n : 63));
        case OP_SHR: EACH_WORD(a[l] >> b[l]);
        case OP_MASK: EACH_WORD(a[l] & ((INT64_C(1) << n) - 1));
        case OP_WRAP: EACH_WORD(((a[l] - o->low) & (o->high - o->low)) + o->low);
        case OP_CLAMP: EACH_WORD(word_within(a[l], o->low, o->high));
        case OP_OUTSIDE: EACH_WORD(a[l] < o->low || a[l] > o->high);
        case OP_LENGTH: EACH_WORD(64 - __builtin_clzll((uint64_t)a[l] | 1));
        case OP_NORMALISE: EACH_WORD((int64_t)((uint64_t)a[l] << (64 - b[l]) >> (64 - n)));
        case OP_LOOKUP: table = words[n]; EACH_WORD(table[a[l]]);
        case OP_COLUMN: table = words[n]; EACH_WORD(table[row]);
        case OP_LOOP: /* Over as many rows as table n says. Its NEXT is `high` further on. */
            rows = (int32_t)words[n][0], row = 0, loop = o;
            o += rows ? 0 : o->high;
            break;
        case OP_NEXT: o = ++row < rows ? loop : o; break;
        default: return o;
        }
    }
}

/* Of some weighted states, the share of the mass, or of any variance, that is in the marked ones. */
static double marked_share(Sampler *s, const double *states, const double *weights, const char *marked, int count)
{
    const int parameters = s->program->model.parameters;
    double most = 0;
    for (int p = -1; p < parameters; p++) {
        double part = 0, total = 1e-300;
        for (int i = 0; i < count; i++) {
            const double term = (weights ? weights[i] : 1) * (p < 0 ? 1
                : square(states[i * parameters + p] - s->pilot.means[p]));
            total += term, part += marked[i] ? term : 0;
        }
        most = real_max(most, part / total);
        s->cut_mass = p < 0 ? most : s->cut_mass;
    }
    return most;
}

/* Fill in the report's three measures. The density is compared at the first `compared` of the states. */
static void measure_precision(Sampler *s, const double *states, const double *weights, int count, int compared)
{
    const bg_program *program = s->program;
    const int parameters = program->model.parameters;
    char *top = s->top, *refused = ZEROS(char, count);
    int64_t *registers = ZEROS(int64_t, program->registers * LANES);
    double *errors = TAKE(double, compared);
    int kept = 0, any = 0;
    s->report.coarsest_step = 0;
    for (int p = 0; p < parameters; p++) {
        const Value *value = program->values + p;
        const double low = (double)(value->low - 1) * value->unit, high = (double)(value->high + 2) * value->unit;
        for (int i = 0; i < count; i++)
            any |= refused[i] |= states[i * parameters + p] < low || states[i * parameters + p] >= high;
        if (!is_integer(s, p))
            s->report.coarsest_step = real_max(s->report.coarsest_step, value->unit / (s->pilot.sds[p] + 1e-300));
    }
    log_densities(s, states, compared, errors);
    for (int first = 0; first < compared; first += LANES) {
        const int lanes = compared - first < LANES ? compared - first : LANES;
        for (int p = 0; p < parameters; p++)
            for (int l = 0; l < LANES; l++) {
                const Value *value = program->values + p;
                const double word = floor(states[(first + l % lanes) * parameters + p] / value->unit);
                registers[p * LANES + l] = (int64_t)within(word, (double)value->low, (double)value->high);
            }
        const Operation *end = run_integers(program->density, s->words, registers);
        for (int l = 0; l < lanes; l++) {
            const double exact = errors[first + l];
            any |= refused[first + l] |= is_finite(exact) && registers[end->b * LANES + l];
            if (!refused[first + l] && is_finite(exact))
                errors[kept++] = (double)registers[end->a * LANES + l] / WEIGHT_ONE - exact;
        }
    }
    s->report.rounding_error = s->cut_mass = 0;
    if (kept)
        mean_and_sd(errors, kept, &s->report.rounding_error);
    s->report.cut_off = any ? marked_share(s, states, weights, refused, count) : 0;
    s->top = top;
    /* What was refused among a few states says little of how much that is. */
    if (any && compared < count)
        measure_precision(s, states, weights, count, count);
}

static double step_cost(const Sampler *s)
{
    double cost = 200 + s->program->step_costs[0];
    for (int loop = 0; loop < s->program->model.loops; loop++)
        cost += (double)s->program->step_costs[1 + loop] * s->machine.rows[loop];
    return cost;
}

static void measure_at_pilot(Sampler *s, int thorough)
{
    const Pilot *pilot = &s->pilot;
    const int some = (int)within((thorough ? 2e7 : 5e4 * pilot->modes) / step_cost(s), 64 * real_min(pilot->modes, 4),
                                 pilot->count);
    /* A rare discrete state may be all of some parameter's variance, so where there are few, all are tried. */
    if (pilot->listed && pilot->listed_count <= some)
        measure_precision(s, pilot->listed, pilot->chances, pilot->listed_count, pilot->listed_count);
    else
        measure_precision(s, pilot->states, pilot->weights, pilot->count, some);
}
