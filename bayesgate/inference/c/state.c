/* ---- A sampler's memory, and its data ---- */

typedef struct {
    double *factor;  /* [axis][hubs + 1], with the diagonal last; whole numbers, as they are loaded */
    double *centres; /* [axis] */
    double *knots;   /* [axis][KNOTS], from the centre */
    double *gains;   /* [SEGMENTS] */
    double *box;     /* [axis][2]: the region that it covers, in the axes' units */
    int32_t *gained; /* [axis] */
    int32_t slots;   /* how many of its switch's slots choose it */
} Shape;

typedef struct {
    int32_t move, block;
} MoveKind;

/* What a cold start leaves for warm ones. It lies below `top`. */
typedef struct {
    char *top;         /* NULL if there is nothing */
    bg_array *data;    /* those that were last searched */
    double *places;    /* [parameter][PLACES]: its value and sd at the last peak, and at the one that was fitted */
    double *knots;     /* of the one shape, as it was fitted, and then its centres */
    int has_begun;     /* whether `places` and `knots` are filled in */
} Stream;

struct bg_sampler {
    const bg_program *program;
    char *top, *floor, *end; /* memory is taken at `top`, and all above `floor` is free again with new data */
    jmp_buf escape;
    bg_status status;
    uint64_t random;
    Machine machine;
    const bg_array *data;
    double **columns;
    int64_t **words; /* of each table of data or constants */
    double *lower, *upper;
    Pilot pilot;
    real **peaks; /* of each block, the greatest mode that the last search found */
    int32_t is_plain;      /* whether each block had only that one */
    int32_t has_bent_tail; /* whether the search of a smooth block walked out along a tail that matters */
    int32_t hasty;
    Stream stream;
    double cut_mass; /* the part of the report's `cut_off` that is of the mass */

    Shape *shapes;   /* [switch][region] */
    int32_t **slots; /* [group][cell] */

    const bg_engine *engine;
    bg_settings settings;
    MoveKind kinds[32];
    int32_t kind_count, data_loaded, room;
    int32_t running; /* the chains that are under way with the present proposal */
    double *standing; /* [chain][parameter]: where the chains begin */
    double *draws;
    double memory, step_limit, step_cost;
    bg_summary *summaries;
    bg_report report;
};

typedef bg_sampler Sampler;

static void fail(Sampler *s, bg_status status, int32_t culprit)
{
    s->status = status, s->report.culprit = culprit;
    longjmp(s->escape, 1);
}

/* The body of a public function, which returns the status that anything within fails with. */
#define ATTEMPT(s, body) \
    (s)->status = BG_CONVERGED; \
    if (!setjmp((s)->escape)) { \
        body; \
    } \
    return (s)->status

/* Memory is a stack. To give some back, put `top` where it was. */
static void *take(Sampler *s, size_t count, size_t size)
{
    char *start = s->top + (-(uintptr_t)s->top & 31);
    if (start > s->end || count > (size_t)(s->end - start) / size)
        fail(s, BG_NO_ROOM, 0);
    s->top = start + count * size;
    return start;
}

#define TAKE(type, count) ((type *)take(s, (size_t)(count), sizeof(type)))
#define ZEROS(type, count) ((type *)memset(TAKE(type, count), 0, (size_t)(count) * sizeof(type)))

static real datum(const Machine *m, int32_t number, int32_t row, int32_t column)
{
    const Sampler *s = m->owner;
    const int32_t columns = s->program->declarations[number].columns;
    return row < 0 || row >= s->data[number].rows || column < 0 || column >= columns ? 0
        : s->data[number].values[row * columns + column];
}

static int32_t datum_length(const Machine *m, int32_t number) { return ((const Sampler *)m->owner)->data[number].rows; }
static void put_column(Machine *m, int32_t number, int32_t row, real value)
{
    ((Sampler *)m->owner)->columns[number][row] = value;
}
static real get_column(const Machine *m, int32_t number, int32_t row)
{
    return ((const Sampler *)m->owner)->columns[number][row];
}
static int has_quick_density(Machine *m) { return (void)m, 0; }

static int32_t column_length(const Sampler *s, int32_t column)
{
    const int32_t loop = s->program->column_loops[column];
    return loop < 0 ? 1 : s->machine.rows[loop];
}

static int is_integer(const Sampler *s, int p) { return s->program->model.unknowns[p].integer; }

static void make_room(Sampler *s)
{
    const bg_program *program = s->program;
    const Model *model = &program->model;
    Machine *m = &s->machine;
    m->model = model, m->owner = s;
    m->constants = ZEROS(real, model->constants), m->rows = ZEROS(int32_t, model->loops);
    m->registers = ZEROS(real, model->registers * LANES), m->inputs = ZEROS(real, model->parameters * LANES);
    m->outputs = ZEROS(real, (model->derived + 1) * LANES);
    s->lower = TAKE(double, model->parameters), s->upper = TAKE(double, model->parameters);
    s->summaries = ZEROS(bg_summary, model->parameters + model->derived);
    s->columns = TAKE(double *, program->columns), s->words = ZEROS(int64_t *, program->table_count);
    for (int32_t c = 0; c < program->columns; c++)
        s->columns[c] = TAKE(double, program->column_loops[c] < 0 ? 1 : model->capacities[program->column_loops[c]]);
    for (int32_t t = 0; t < program->table_count; t++)
        s->words[t] = program->tables[t].column < 0 ? (int64_t *)program->tables[t].content
            : TAKE(int64_t, program->tables[t].length);
    s->shapes = ZEROS(Shape, program->switches * program->regions), s->slots = TAKE(int32_t *, program->group_count);
    for (int k = 0; k < program->switches * program->regions; k++) {
        const int axes = program->axis_count;
        Shape *shape = s->shapes + k;
        shape->factor = ZEROS(double, axes * (program->hubs + 1)), shape->centres = ZEROS(double, axes);
        shape->knots = ZEROS(double, axes * KNOTS), shape->gains = ZEROS(double, SEGMENTS);
        shape->box = ZEROS(double, 2 * axes), shape->gained = ZEROS(int32_t, axes);
    }
    for (int g = 0; g < program->group_count; g++)
        s->slots[g] = ZEROS(int32_t, program->groups[g].cell_count);
    s->peaks = TAKE(real *, model->block_count);
    for (int b = 0; b < model->block_count; b++)
        s->peaks[b] = TAKE(real, MODE_SIZE(model->blocks[b].size));
    s->floor = s->top;
}

bg_sampler *bg_begin(void *memory, size_t bytes, const bg_program *program)
{
    Sampler *const volatile s = memory;
    if (bytes < sizeof *s)
        return NULL;
    memset(s, 0, sizeof *s);
    s->program = program, s->top = (char *)(s + 1), s->end = (char *)memory + bytes;
    if (setjmp(s->escape))
        return NULL;
    make_room(s);
    return s;
}

static void forget_all(Sampler *s) { s->top = s->floor, s->stream.top = NULL, s->has_bent_tail = 0; }

/* Check the data, reduce them, and put what the graph reads of them into its formats. */
static void take_data(Sampler *s, const bg_array *data)
{
    const bg_program *program = s->program;
    s->data = data, s->data_loaded = s->running = 0;
    memset(&s->report, 0, sizeof s->report);
    for (int32_t n = 0; n < program->data; n++) {
        const Declaration *declared = program->declarations + n;
        if (declared->used && (data[n].rows < !declared->rank || data[n].rows > declared->rows))
            fail(s, BG_OUT_OF_BOUNDS, n);
        for (int32_t k = 0; declared->used && k < data[n].rows * declared->columns; k++) {
            const double value = data[n].values[k];
            if (!is_finite(value) || value < declared->low || value > declared->high ||
                (declared->integer && value != floor(value)))
                fail(s, BG_OUT_OF_BOUNDS, n);
        }
    }
    reduce(&s->machine);
    if (s->machine.failed >= 0)
        fail(s, BG_RULED_OUT, s->machine.failed);
    for (int p = 0; p < program->model.parameters; p++) {
        s->lower[p] = s->machine.constants[program->model.unknowns[p].lower];
        s->upper[p] = s->machine.constants[program->model.unknowns[p].upper];
        if (!(s->lower[p] < s->upper[p] + is_integer(s, p)))
            fail(s, BG_EMPTY_RANGE, p);
    }
    for (int32_t t = 0; t < program->table_count; t++) {
        const Table *table = program->tables + t;
        const double scale = power_of_two(table->fraction);
        for (int32_t row = 0; table->column >= 0 && row < column_length(s, table->column); row++) {
            const double real_word = s->columns[table->column][row] * scale;
            const int64_t word = s->words[t][row] = nearest_word(real_word);
            if (!(fabs(real_word) < 0x1p51) || word < table->low || word > table->high)
                fail(s, BG_DATA_OVERFLOW, t);
        }
    }
}

/* The model's log density at each of some states, or minus infinity where one is impossible. */
static void log_densities(Sampler *s, const double *states, int count, double *out)
{
    const Model *model = &s->program->model;
    Machine *m = &s->machine;
    for (int first = 0; first < count; first += LANES) {
        const int lanes = count - first < LANES ? count - first : LANES;
        for (int l = 0; l < lanes; l++) {
            out[first + l] = 0;
            for (int p = 0; p < model->parameters; p++) {
                const double value = m->inputs[p * LANES + l] = states[(first + l) * model->parameters + p];
                out[first + l] -= value >= s->lower[p] && value <= s->upper[p] ? 0 : REAL_INFINITY;
            }
        }
        for (int b = 0; b < model->block_count; b++) {
            run(m, model->blocks[b].routine, lanes);
            for (int l = 0; l < lanes; l++)
                out[first + l] += m->distance[l] == 0 && is_finite(m->density[l]) ? m->density[l] : -REAL_INFINITY;
        }
    }
}

/* Systematic resampling: `wanted` positions, each as often as its weight says, in a random order. */
static void resample(uint64_t *random, const double *weights, int count, int32_t *chosen, int wanted)
{
    double total = 0, reached = 0;
    int last = 0;
    for (int i = 0; i < count; i++)
        total += weights[i], last = weights[i] > 0 ? i : last;
    const double offset = uniform(random), step = total / wanted;
    for (int k = 0, i = -1; k < wanted; k++) {
        while (i < last && reached <= (k + offset) * step)
            reached += weights[++i];
        const int place = below(random, k + 1);
        chosen[k] = chosen[place], chosen[place] = i;
    }
}
