/* ---- Running a model's routines ----

   A register holds LANES reals, one for each of several states. While data are reduced there are no states, and
   the lanes hold consecutive rows instead. An instruction is five words: the operation, the register of its
   result, those of two arguments, and a number. */

typedef struct model_machine {
    const Model *model;
    void *owner; /* for the functions below, which whoever includes this file defines */
    real *constants, *registers;
    real *inputs, *outputs; /* [parameter or output][lane] */
    int32_t *rows;          /* of each loop */
    int32_t row;            /* the one at which a residual is wanted */
    int32_t failed;         /* the first check that the data fail, or -1 */
    real density[LANES];
    real distance[LANES]; /* 0 if all conditions hold, and else more, the further they are from it */
    real room[LANES];     /* the product of the margins by which inequalities hold */
    int32_t unmet[LANES]; /* the last condition that fails */
} Machine;

/* An element of a datum, or 0 if there is none. */
static real datum(const Machine *m, int32_t number, int32_t row, int32_t column);
static int32_t datum_length(const Machine *m, int32_t number);
/* Store a row of one of the results of reduction, and read it again. */
static void put_column(Machine *m, int32_t number, int32_t row, real value);
static real get_column(const Machine *m, int32_t number, int32_t row);

/* A result may replace an argument, but only lane for lane, so a compiler can do WIDTH lanes in one instruction. */
#define EACH(expression) \
    INDEPENDENT for (int l = 0; l < padded; l++) \
        to[l] = (expression); \
    break

static int32_t subscript(real a) { return is_index(a, INT32_MAX) ? index_of(a, INT32_MAX) : -1; }

static void require(Machine *m, int l, int32_t condition, real holds, real gap)
{
    if (!is_true(holds) || is_nan(holds)) {
        m->distance[l] = add(m->distance[l], is_finite(gap) ? sub(REAL(2), divide(REAL(1), add(REAL(1), gap)))
                             : REAL(2));
        m->unmet[l] = condition;
    } else if (is_true(gap) && is_finite(gap)) {
        m->room[l] = real_max(real_min(mul(m->room[l], gap), REAL(1e200)), REAL(1e-200));
    }
}

static void run(Machine *m, const Index *code, int lanes)
{
    const int reducing = code == m->model->reduce, padded = (lanes + WIDTH - 1) & -WIDTH;
    const Index *loop = code;
    int32_t row = m->row, rows = 0;
    int used = 1; /* the lanes that hold rows */
    for (int l = 0; l < LANES; l++)
        m->density[l] = m->distance[l] = REAL(0), m->room[l] = REAL(1);

    for (;; code += 5) {
        real *to = m->registers + code[1] * LANES;
        const real *a = m->registers + code[2] * LANES, *b = m->registers + code[3] * LANES;
        const int32_t n = code[4];
        real same;
        switch (code[0]) {
        case OP_ADD: EACH(add(a[l], b[l]));
        case OP_SUB: EACH(sub(a[l], b[l]));
        case OP_MUL: EACH(mul(a[l], b[l]));
        case OP_DIVIDE: EACH(divide(a[l], b[l]));
        case OP_SQUARE: EACH(square(a[l]));
        case OP_ABS: EACH(real_abs(a[l]));
        case OP_FLOOR: EACH(real_floor(a[l]));
        case OP_MIN: case OP_AND: EACH(real_min(a[l], b[l]));
        case OP_MAX: case OP_OR: EACH(real_max(a[l], b[l]));
        case OP_LT: EACH(truth(less(a[l], b[l])));
        case OP_LE: EACH(truth(at_most(a[l], b[l])));
        case OP_EQ: EACH(truth(at_most(a[l], b[l]) & at_most(b[l], a[l])));
        case OP_NOT: EACH(sub(REAL(1), a[l]));
        case OP_FINITE: EACH(truth(is_finite(a[l])));
        case OP_EXP: EACH(lane_exp(a[l]));
        case OP_SIGMOID: EACH(divide(REAL(1), add(REAL(1), lane_exp(negative(a[l])))));
        case OP_SOFTPLUS:
            /* A mixture's log is b + softplus(a - b). Far out, the rounding of that must not pass for a peak. */
            for (int l = 0; l < LANES; l++)
                m->density[l] = sub(m->density[l], mul(real_max(a[l], REAL(0)), REAL(1e-14)));
            EACH(add(real_max(a[l], REAL(0)), lane_log(add(REAL(1), lane_exp(negative(real_abs(a[l])))))));
        /* With n set these three stay finite, since a count of zero times infinity would spoil a possible state. */
        case OP_LOG: same = n ? mul(TINY, TINY) : negative(REAL_INFINITY); EACH(lane_log(real_max(a[l], same)));
        case OP_SQRT: same = n ? REAL(0) : negative(REAL_INFINITY); EACH(real_sqrt(real_max(a[l], same)));
        case OP_RECIPROCAL: same = n ? TINY : REAL(0); EACH(divide(REAL(1), either(is_true(a[l]), a[l], same)));
        case OP_SELECT: EACH(either(is_true(a[l]), b[l], m->registers[n * LANES + l]));
        case OP_PICK: /* The registers of its n options follow it. */
            for (int l = 0; l < lanes; l++)
                to[l] = m->registers[code[5 + index_of(a[l], n - 1)] * LANES + l];
            code += n;
            break;

        case OP_CONST: same = m->model->numbers[n]; EACH(same);
        case OP_CONSTANT: same = m->constants[n]; EACH(same);
        case OP_COLUMN: same = get_column(m, n, row); EACH(same);
        case OP_SIZE: same = whole(datum_length(m, n)); EACH(same);
        case OP_PARAMETER: EACH(m->inputs[n * LANES + l]);
        case OP_ROW: EACH(whole(row + l * reducing));
        case OP_DATA: /* Datum n / 3, with n % 3 subscripts. */
            for (int l = 0; l < lanes; l++)
                to[l] = datum(m, n / 3, n % 3 ? subscript(a[l]) : 0, n % 3 > 1 ? subscript(b[l]) : 0);
            break;
        case OP_COPY: EACH(a[l]);

        case OP_LOOP: /* Over the rows of loop n. The word that follows says how far on its NEXT is. */
            rows = m->rows[n], row = 0, loop = ++code;
            used = rows < LANES ? rows : LANES;
            if (!rows)
                code += code[4], used = 1;
            break;
        case OP_NEXT:
            row += reducing ? LANES : 1;
            used = rows - row < LANES ? rows - row : LANES;
            if (row < rows)
                code = loop;
            else
                row = 0, used = 1;
            break;
        case OP_SUM: case OP_GREATEST: /* Take a row into the total so far. */
            if (!reducing) {
                EACH(add(to[l], a[l]));
            }
            same = to[0];
            for (int l = 0; l < used; l++)
                same = code[0] == OP_SUM ? add(same, a[l]) : real_max(same, a[l]);
            EACH(same);

        case OP_KEEP: m->constants[n] = a[0]; break;
        case OP_COUNT: m->rows[n] = index_of(a[0], m->model->capacities[n]); break;
        case OP_PUT:
            for (int l = 0; l < used; l++)
                put_column(m, n, row + l, a[l]);
            break;
        case OP_CHECK:
            for (int l = 0; l < used; l++)
                if (!is_true(a[l]) && (m->failed < 0 || n < m->failed))
                    m->failed = n;
            break;
        /* Each term counts at the least that rounding allows, for the same reason as under SOFTPLUS. */
        case OP_TERM:
            to = m->density, same = m->model->numbers[n];
                EACH(add(to[l], sub(mul(a[l], same), mul(real_abs(mul(a[l], same)), REAL(1e-14)))));
        case OP_REQUIRE: /* Condition n, in the place of a result, compares a with b. */
            for (int l = 0; l < lanes; l++)
                require(m, l, n, to[l], real_abs(sub(a[l], b[l])));
            break;
        case OP_OUTPUT: to = m->outputs + n * LANES; EACH(either(is_true(b[l]), a[l], REAL_NAN));
        default: return;
        }
    }
}

static void reduce(Machine *m)
{
    m->failed = -1, m->row = 0;
    run(m, m->model->reduce, LANES);
}
