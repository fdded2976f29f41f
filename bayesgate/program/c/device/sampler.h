/* A sampler for the posterior of $title, written by bayesgate.

   It needs no floating point, no heap and no C library, and keeps all its state in a model_sampler:

       static model_sampler sampler;
       model_status status = model_start(&sampler, &data, seed, 4000);
       while (status == MODEL_NOT_YET)
           status = model_step(&sampler, 100);
       if (status == MODEL_CONVERGED)
           thousandths = model_mean(&sampler, MODEL_VALUE_$first, 1000);
*/

#ifndef MODEL_SAMPLER_H
#define MODEL_SAMPLER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MODEL_CONVERGED,
    MODEL_NOT_YET,
    MODEL_DATA_OUT_OF_BOUNDS, /* a reading or a count is outside its bounds, or the program rules these data out */
    MODEL_FORMAT_TOO_COARSE,  /* these data need other formats: emit the sampler again, with data like them */
    MODEL_UNTRUSTED           /* the posterior has modes or tails that this sampler cannot be sure to have weighed */
} model_status;

/* What can be asked about: the parameters, and then the derived values. */
typedef enum {
$values
} model_value;

#define MODEL_UNDEFINED INT64_MIN

/* Readings are fixed-point numbers. MODEL_SCALE_X(value) makes one from a number in the program's units, at no
   cost if that is a constant. MODEL_RATIO_X(numerator, denominator) makes one from two integers. A value that
   does not fit gives a reading that is out of bounds. */
#define MODEL_ROUNDED(value, limit) \
    ((value) > -(limit) && (value) < (limit) ? (value) + ((value) < 0 ? -0.5 : 0.5) : (limit))
int64_t model_ratio(int64_t numerator, int64_t denominator, int fraction, int64_t limit);

$macros

typedef struct {
$fields
} model_data;
$example
/* The rest of this state is private. */
#define MODEL_PARAMETERS $parameters
#define MODEL_DERIVED $derived
#define MODEL_AXES $axes /* parameters with knots */
#define MODEL_GAINED $gained /* those whose spread grows with the first */
#define MODEL_GROUPS $groups /* joint tables of small integers */
#define MODEL_DIMENSIONS $dimensions
#define MODEL_SEARCHED $searched /* the greatest block that could have several modes */
#define MODEL_MODES $modes
#define MODEL_FOLLOWS $follows /* whether that block is all of it, and real, so that a warm start can follow its peak */
#define MODEL_RIDGE 3 /* the states that are kept of a ridge */
#define MODEL_CELLS $cells
#define MODEL_SLOTS $slots
#define MODEL_MEMBERS (16 + 2 * MODEL_PARAMETERS)

typedef uint64_t model_real;
typedef int${value_bits}_t model_fixed;
typedef int${weight_bits}_t model_weight;

typedef struct {
    model_real density;
    int32_t faults;
    model_fixed values[MODEL_PARAMETERS];
} model_member;

typedef struct {
    model_weight weight;
    int32_t faults;
    model_fixed values[MODEL_PARAMETERS];
    uint16_t point[MODEL_DIMENSIONS];
} model_state;

typedef struct {
    model_real batch, total, squared_batches, weighted_batches;
} model_series;

typedef struct {
    int64_t sum, squares;
    model_fixed origin, least, most; /* the last two, in the present batch */
    int32_t shift;
    uint16_t visits[2];
    model_real real_origin;
    model_series series[2];
} model_moments;

/* What the search expects of a parameter: its mean and sd, their error in thousandths of that sd, the effective draws
   that its rare states need, where its greatest mode lies, and some other states on that mode's ridge. */
typedef struct {
    model_real mean, sd;
    model_fixed start, spread, ridge[MODEL_RIDGE];
    uint32_t ess;
    uint16_t error, is_rough;
} model_expected;

struct model_machine;
$search
typedef struct {
    const model_data *data;
    uint32_t seed, ess, chain, step, left, taken, accepted, fresh, fresh_accepted, overflows;
    uint8_t status, phase, round, fitted, cautious, curved, block, certain[MODEL_PARAMETERS];
    model_state now;
$tables
#if MODEL_SEARCHED
    model_expected expected[MODEL_PARAMETERS];
#endif
#if MODEL_FOLLOWS
    model_data searched;
    model_real peak[5 + 3 * MODEL_PARAMETERS + MODEL_PARAMETERS * (MODEL_PARAMETERS + 1) / 2];
    uint8_t has_peak, follows;
#endif
#if MODEL_AXES
    model_fixed knots[MODEL_AXES][65], centres[MODEL_AXES], origins[MODEL_AXES], spreads[MODEL_AXES];
    int32_t log_widths[MODEL_AXES][64], factor[MODEL_AXES * (MODEL_AXES + 1) / 2], shifts[MODEL_AXES];
    uint8_t pinned[MODEL_AXES];
#endif
#if MODEL_GAINED
    uint16_t gains[64], typical_gain;
#endif
#if MODEL_GROUPS
    int32_t log_rarity[MODEL_CELLS];
    uint8_t cells[MODEL_SLOTS];
#endif
    union {
#if MODEL_SEARCHED
        struct {
            model_search search;
            model_real level, total, squares, memory[$search_memory];
            uint8_t stage, restarts, careful;
        } modes;
#endif
        struct {
#if MODEL_AXES
            int64_t sums[MODEL_AXES], squares[MODEL_AXES], scores[MODEL_AXES];
            int64_t products[MODEL_AXES * (MODEL_AXES + 1) / 2];
#endif
#if MODEL_GROUPS
            uint16_t counts[MODEL_CELLS];
#endif
            union {
                struct {
                    model_member members[MODEL_MEMBERS];
                    model_real best, level, last_level;
                    int32_t stranded;
                } population;
#if MODEL_AXES
                uint16_t histograms[MODEL_AXES][64];
#endif
            } of;
        } warmup;
        struct {
            model_moments moments[MODEL_PARAMETERS + MODEL_DERIVED];
            model_real squared_sizes, first_error, errors, squared_errors;
            model_state refused;
            uint32_t batches, comparisons, lost, first_converged;
        } monitor;
    } in;
} model_sampler;

/* Take in the data, and forget all else. Later steps read `data` too, so keep it as it is until the last.
   Converged will mean that each parameter has an effective sample size of `ess`, and an sd good to 2%. */
model_status model_start(model_sampler *sampler, const model_data *data, uint32_t seed, uint32_t ess);

/* A warm start: take in new data, and begin from the last peak and proposal for as long as they suit them. */
model_status model_update(model_sampler *sampler, const model_data *data);

/* Work for `steps` steps. None takes longer than five evaluations of the density, the choice of one start
   for the search, or the fit of one table. Once converged, further steps make the results more precise. */
model_status model_step(model_sampler *sampler, uint32_t steps);

/* The posterior's mean and sd so far, and the chain's present draw, each times `scale` and rounded. They are
   MODEL_UNDEFINED during warm-up, after an error, and where the result is undefined or needs over 62 bits. */
int64_t model_mean(const model_sampler *sampler, model_value value, int32_t scale);
int64_t model_sd(const model_sampler *sampler, model_value value, int32_t scale);
int64_t model_draw(const model_sampler *sampler, model_value value, int32_t scale);

#ifdef __cplusplus
}
#endif

#endif
