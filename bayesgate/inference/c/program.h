/* ---- A compiled program, as data ---- */

typedef struct {
    double low, high;
    int32_t integer, used, rank, rows, columns;
} Declaration;

/* A table of the integer graph. Its words are constants, or one of the columns that reduction leaves, or else they
   belong to the proposal. */
typedef struct {
    const int64_t *content;
    int64_t low, high;
    int32_t length, column, fraction;
} Table;

/* A parameter as the graph holds it: an integer from `low` to `high`, in units of `unit`. */
typedef struct {
    int64_t low, high;
    double unit;
} Value;

/* An instruction for precision.c. Registers are numbered as the nodes are. */
typedef struct {
    const Index *options;
    int64_t n, low, high;
    int32_t op, to, a, b, c;
} Operation;

/* As in `bayesgate.inference.layout`. The other fields are positions of tables, or -1. */
typedef struct {
    int64_t low, high;
    int32_t parameter, fraction, block, shaped;
    int32_t knots, widths, log_widths, centre, factor;
} Axis;

typedef struct {
    const Index *parameters, *lows, *sizes;
    int32_t count, cell_count, slot_bits, cells, log_rarity;
} Group;

/* Without a graph it has only the first five fields, which are enough for the search. */
struct bg_program {
    Model model;
    const Declaration *declarations;
    const int32_t *column_loops; /* for each column, its loop, or -1 if it is one number */
    int32_t data, columns;

    const Table *tables;
    const Value *values;
    const Operation *density;
    const int32_t *step_costs; /* the graph's nodes outside loops, and then in each loop */
    const Index *required;     /* for each derived value, whether it must converge */
    const Axis *axes;
    const Group *groups;
    int32_t table_count, registers, least_thin, axis_count, group_count, hubs, driven, switches, regions;
    int32_t gains, gained, region_slots, region_rarity;
};

/* A rough sample of the posterior, in which rare far states come up more often than they should. */
typedef struct {
    const double *states, *weights;  /* [state][parameter]; the weights undo that excess, and add up to 1 */
    const double *listed, *chances;  /* if the posterior was enumerated, each possible state and its probability */
    const double *means, *sds;       /* of each parameter, */
    const double *errors;            /* the error of each sd as a share of it, and of each mean in sds, */
    const double *kurtoses;          /* and the variance of each squared standard score */
    double effective;                /* what the states are worth in independent draws */
    int32_t count, listed_count, modes, is_pooled;
} Pilot;
