/* From data to a judged posterior: C99 with no heap, for any processor that has doubles and a maths library.

       bg_sampler *sampler = bg_begin(memory, sizeof memory, &program);
       bg_status status = bg_sample(sampler, &engine, data, &settings);
       if (status == BG_CONVERGED)
           mean = bg_summary_of(sampler, 0)->mean;
*/

#ifndef BAYESGATE_H
#define BAYESGATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bg_program bg_program;
typedef struct bg_sampler bg_sampler;

typedef enum {
    BG_CONVERGED,
    BG_UNFINISHED,     /* a fixed number of draws was asked for, and they have not converged */
    BG_OUT_OF_BOUNDS,  /* a datum, or its length, is not as the program declares */
    BG_RULED_OUT,      /* the program makes these data impossible */
    BG_EMPTY_RANGE,    /* no value of a parameter meets all its bounds */
    BG_NO_STATE,       /* no state was found that meets all the conditions */
    BG_IMPROPER,       /* nothing holds a parameter in */
    BG_RESTLESS,       /* the search kept finding new modes */
    BG_DATA_OVERFLOW,  /* the data do not fit the formats */
    BG_TOO_COARSE,     /* rounding would bend the posterior */
    BG_CUT_OFF,        /* the formats do not reach as far as the posterior */
    BG_STRANDED,       /* some chains found no possible state */
    BG_BEYOND_PROPOSAL, /* the posterior reaches further than the proposal can follow */
    BG_NOT_CONVERGED,  /* convergence is out of reach */
    BG_NO_ROOM,        /* the memory is too small */
    BG_ENGINE_FAILED
} bg_status;

/* What a value lacks, as bits. */
typedef enum {
    BG_UNDEFINED = 1,  /* it is not a number in some draws */
    BG_STILL = 2,      /* it never moved, and is not proved constant */
    BG_UNKNOWN = 4,    /* its error cannot be estimated */
    BG_LOW_ESS = 8,
    BG_HIGH_R_HAT = 16,
    BG_UNSURE_SD = 32,
    BG_RARE_STATES = 64, /* the search found far states that so few draws cannot have weighed */
    BG_DISAGREES = 128   /* the chains and the search differ about its mean or sd */
} bg_failing;

/* One datum, row by row. A number has one row. */
typedef struct {
    const double *values;
    int32_t rows;
} bg_array;

/* Zero leaves `chains`, `draws` and `thin` to the sampler, and so does a negative `warmup`. With `warm`, a run
   begins from what the last one found, which is quicker if the posterior has hardly changed. */
typedef struct {
    uint64_t seed;
    int32_t ess, chains, warmup, draws, thin, warm;
} bg_settings;

/* What runs the chains: a core, or compiled code. Each function returns 0 if all is well. */
typedef struct {
    void *context;
    int32_t chains;  /* as many as suit it */
    int32_t on_cpu;  /* whether it can give a draw in every step, which a core's output stream may not */
    double patience; /* the evaluations of a node that it is reasonable to ask for */
    /* Fill the table at this position in the graph. */
    int (*load)(void *context, int32_t table, const int64_t *words, int32_t count);
    /* Begin new chains at points[dimension][chain]. Step t takes moves[dimension][t mod period]. */
    int (*start)(void *context, const uint16_t *points, int32_t chains, const uint8_t *moves, int32_t period,
                 int32_t dimensions, uint32_t seed);
    /* Run on. Each parameter's integer goes to values[parameter x stride + draw x chains + chain], and `counts`
       gets the number of impossible draws and that of overflows. */
    int (*run)(void *context, int32_t warmup, int32_t draws, int32_t thin, double *values, size_t stride,
               int64_t *counts);
    /* Optional. Run on for `steps` steps of each chain, and give only the mean and the variance of each integer.
       With this, draws are kept and judged up to an ESS of 4,000, from no more chains than that needs, and the rest
       of `ess` costs the host nothing. */
    int (*moments)(void *context, int32_t steps, double *means, double *variances);
} bg_engine;

/* `ess` is the bulk effective sample size, and `sd_error` the Monte Carlo error of `sd` as a share of it. The
   expected mean and sd are the search's own estimates, for a parameter. */
typedef struct {
    double mean, sd, ess, r_hat, sd_error, expected_mean, expected_sd;
    int32_t failings;
} bg_summary;

typedef struct {
    const double *values; /* [value][draw][chain], with `stride` from one value to the next */
    size_t stride;
    int64_t steps, overflows;
    double rounding_error; /* the sd of the error in the log density, in nats */
    double coarsest_step;  /* of any real parameter, in its sds */
    double cut_off;        /* the share of the mass, or of a variance, that lies beyond the formats */
    int32_t chains, draws, thin;
    int32_t warm;    /* whether a warm start held */
    int32_t modes;   /* the most in any independent part of the posterior */
    int32_t culprit; /* the datum, check, parameter, condition or table that a status is about */
} bg_report;

/* All that the sampler needs lies in `memory`, which must be aligned for a double. NULL if that is too small. */
bg_sampler *bg_begin(void *memory, size_t bytes, const bg_program *program);

/* `data` has an entry for each datum that the program declares, in order. */
bg_status bg_sample(bg_sampler *sampler, const bg_engine *engine, const bg_array *data, const bg_settings *settings);

/* Of the last run. The values are the parameters, and then the derived values. */
const bg_report *bg_report_of(const bg_sampler *sampler);
const bg_summary *bg_summary_of(const bg_sampler *sampler, int32_t value);
double bg_quantile(bg_sampler *sampler, int32_t value, double share);

const char *bg_explain(bg_status status);

#ifdef __cplusplus
}
#endif

#endif
