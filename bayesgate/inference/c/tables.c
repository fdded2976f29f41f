/* ---- The fitted proposal as the words of tables, and the way back from a state to its point ---- */

typedef int (*Load)(void *context, int32_t table, const int64_t *words, int32_t count);

static int64_t log_word(double log_ratio) { return nearest_word(real_max(log_ratio * WEIGHT_ONE, -LOG_LIMIT)); }

/* The log slope in each segment of an axis, less the greatest, which is returned. That of the first axis takes in
   the gain of the others. */
static double log_widths(const Sampler *s, const Shape *shape, int j, int64_t *words)
{
    double logs[SEGMENTS], greatest = -REAL_INFINITY;
    int gained = 0;
    for (int i = 0; i < s->program->axis_count && !j; i++)
        gained += shape->gained[i];
    for (int k = 0; k < SEGMENTS; k++) {
        const double width = shape->slots ? shape->knots[j * KNOTS + k + 1] - shape->knots[j * KNOTS + k] : 1;
        logs[k] = log(width) + (gained && shape->slots ? gained * log(shape->gains[k] / GAIN_ONE) : 0);
        greatest = real_max(greatest, logs[k]);
    }
    for (int k = 0; k < SEGMENTS; k++)
        words[k] = is_finite(logs[k]) ? log_word(logs[k] - greatest) : -LOG_LIMIT;
    return greatest;
}

static void put_table(Sampler *s, Load load, void *context, int32_t table, const int64_t *words, int32_t count)
{
    if (table >= 0 && load(context, table, words, count))
        fail(s, BG_ENGINE_FAILED, table);
}

/* The words that say how much less often each of some choices is proposed than its volume would have it. */
static void rarity_words(const double *log_volumes, const int32_t *slots, int count, int64_t *words)
{
    double greatest = -REAL_INFINITY;
    for (int k = 0; k < count; k++)
        greatest = slots[k] ? real_max(greatest, log_volumes[k] - log(slots[k])) : greatest;
    for (int k = 0; k < count; k++)
        words[k] = slots[k] ? log_word(log_volumes[k] - log(slots[k]) - greatest) : 0;
}

/* Tables by segment go shape by shape, and the others entry by entry. A shape that is never chosen gets whatever
   words it last had, which are within its tables' ranges. */
static void load_proposal(Sampler *s, Load load, void *context)
{
    const bg_program *program = s->program;
    const int axes = program->axis_count, shapes = program->switches * program->regions, hubs = program->hubs;
    char *top = s->top;
    int64_t *words = TAKE(int64_t, 1024 + shapes * (axes + SEGMENTS + (1 << REGION_SLOT_BITS)));
    double *volumes = ZEROS(double, MOST_SHAPES + MOST_CELLS), *none = volumes + MOST_SHAPES;
#define PUT(table, count, word) \
    do { \
        for (int n = 0; n < (count); n++) \
            words[n] = nearest_word(word); \
        put_table(s, load, context, table, words, count); \
    } while (0)
    for (int j = 0; j < axes; j++) {
        const Axis *axis = program->axes + j;
        const int used = j < hubs ? j : hubs, own = axis->shaped ? shapes : 1;
        PUT(axis->knots, own * SEGMENTS, s->shapes[n / SEGMENTS].knots[j * KNOTS + n % SEGMENTS]);
        PUT(axis->widths, own * SEGMENTS, s->shapes[n / SEGMENTS].knots[j * KNOTS + n % SEGMENTS + 1] -
            s->shapes[n / SEGMENTS].knots[j * KNOTS + n % SEGMENTS]);
        PUT(axis->centre, own, within(s->shapes[n].centres[j], (double)axis->low, (double)axis->high));
        int32_t filled = 0;
        for (int column = 0; column <= used; column++)
            for (int k = 0; k < own && (column == used || program->axes[column].block == axis->block); k++)
                words[filled++] = (int64_t)s->shapes[k].factor[j * (hubs + 1) + (column < used ? column : hubs)];
        put_table(s, load, context, axis->factor, words, filled);
        for (int k = 0; k < shapes; k++)
            volumes[k] += log_widths(s, s->shapes + k, j,
                                     words + k * SEGMENTS) + (j ? log(s->shapes[k].factor[j * (hubs + 1) + hubs]) : 0);
        put_table(s, load, context, axis->log_widths, words, own * SEGMENTS);
    }
    if (program->driven) {
        const int own = program->axes->shaped ? shapes : 1;
        PUT(program->gains, own * SEGMENTS, s->shapes[n / SEGMENTS].gains[n % SEGMENTS]);
        PUT(program->gained, own * (axes - 1), s->shapes[n % own].gained[1 + n / own]);
    }
#undef PUT
    if (program->regions > 1) {
        int32_t slots[MOST_SHAPES], filled = 0;
        for (int k = 0; k < shapes; k++)
            for (int slot = 0; slot < (slots[k] = s->shapes[k].slots); slot++)
                words[filled++] = k % program->regions;
        put_table(s, load, context, program->region_slots, words, filled);
        rarity_words(volumes, slots, shapes, words);
        put_table(s, load, context, program->region_rarity, words, shapes);
    }
    for (int g = 0; g < program->group_count; g++) {
        const Group *group = program->groups + g;
        int32_t filled = 0;
        for (int cell = 0; cell < group->cell_count; cell++)
            for (int slot = 0; slot < s->slots[g][cell]; slot++)
                words[filled++] = cell;
        put_table(s, load, context, group->cells, words, filled);
        rarity_words(!g && program->switches > 1 && program->regions == 1 ? volumes : none, s->slots[g],
                     group->cell_count, words);
        put_table(s, load, context, group->log_rarity, words, group->cell_count);
    }
    s->top = top;
}

static void load_data(Sampler *s, Load load, void *context)
{
    for (int32_t t = 0; t < s->program->table_count; t++)
        if (s->program->tables[t].column >= 0)
            put_table(s, load, context, t, s->words[t], column_length(s, s->program->tables[t].column));
}

static int dimensions_of(const bg_program *program)
{
    return program->axis_count + program->group_count + (program->regions > 1);
}

/* The scores that lead to a state. Returns its shape. */
static const Shape *scores_of(Sampler *s, const double *state, double *scores)
{
    const bg_program *program = s->program;
    const int axes = program->axis_count, hubs = program->hubs;
    const Shape *shape = s->shapes + (program->switches > 1 ? cell_of(program->groups, state) * program->regions : 0);
    double gain = 1;
    for (int j = 0; j < axes; j++)
        take_column(s, state, 1, program->axes[j].parameter, power_of_two(program->axes[j].fraction), scores + j);
    for (int r = 1, inside = 0; r < program->regions && shape[1].slots && !inside; r++) {
        inside = 1;
        for (int j = 0; j < axes; j++)
            inside &= scores[j] >= shape->box[2 * j] && scores[j] < shape->box[2 * j + 1];
        shape += !inside;
    }
    for (int j = 0; j < axes; j++) {
        const double *knots = shape->knots + j * KNOTS, *row = shape->factor + j * (hubs + 1);
        const double offset = (scores[j] - shape->centres[j]) / (shape->gained[j] ? gain : 1);
        const int k = segment_of(knots, SEGMENTS, real_min(offset, knots[SEGMENTS] - 0.5));
        const double mixed = SCORE_STEP *
            (k - MIDDLE + within((offset - knots[k]) / real_max(knots[k + 1] - knots[k], 0.5), 0, 1));
        gain = j ? gain : shape->gains[k] / GAIN_ONE;
        scores[j] = j ? (mixed * FACTOR_ONE - inner_product(row, scores, (size_t)(j < hubs ? j : hubs))) / row[hubs]
            : mixed;
    }
    return shape;
}

static uint16_t coordinate_in(Sampler *s, int32_t first_slot, int32_t slots, int slot_bits)
{
    return (uint16_t)index_of(ldexp(first_slot + slots * uniform(&s->random), COORDINATE_BITS - slot_bits), 0xFFFF);
}

/* Points that lead to some states, or close to them, as [dimension][state]. */
static void locate(Sampler *s, const double *states, int count, uint16_t *points)
{
    const bg_program *program = s->program;
    const int axes = program->axis_count;
    char *top = s->top;
    double *scores = TAKE(double, axes);
    for (int i = 0; i < count; i++) {
        const double *state = states + i * program->model.parameters;
        const Shape *shape = scores_of(s, state, scores);
        for (int j = 0; j < axes; j++) {
            const int k = segment_of(SCORE_KNOTS, SCORE_SEGMENTS, scores[j]);
            const double place = k + (scores[j] - SCORE_KNOTS[k]) / (SCORE_KNOTS[k + 1] - SCORE_KNOTS[k]);
            points[j * count + i] = (uint16_t)index_of(place * (0x10000 / SCORE_SEGMENTS), 0xFFFF);
        }
        for (int g = 0; g < program->group_count; g++) {
            int32_t cell = cell_of(program->groups + g, state), first = 0;
            for (int k = 0; k < cell; k++)
                first += s->slots[g][k];
            points[(axes + g) * count + i] = coordinate_in(s, first, s->slots[g][cell], program->groups[g].slot_bits);
        }
        if (program->regions > 1) {
            int32_t first = 0;
            for (int r = (int)(shape - s->shapes) % program->regions; r > 0; r--)
                first += shape[-r].slots;
            points[(axes + program->group_count) * count + i] = coordinate_in(s, first, shape->slots, REGION_SLOT_BITS);
        }
    }
    s->top = top;
}
