/* Keeps some of a model's experts and table rows in a pool of fixed size, and reads the others when they are needed.
 *
 * A paged weight is a stack of units. A unit is one expert's matrix, or a run of a table's rows, and comes and goes
 * whole. The pool is made of equal blocks that each hold whole panels, so units of any size fit with no fragments.
 *
 * One run has the pager at a time, and its thread makes every decision. So nothing leaves the pool under a kernel. */
#pragma once

#include <stdbool.h>

#include "kernels/types.h"
#include "runtime/pool.h"

/* Where a weight lies: as panels, or else row after row, as in a GGUF file. */
typedef struct {
    int file;
    uint64_t offset;
    bool in_panels;
} ws_place;

/* What a stack's uses have shown so far. */
typedef struct {
    float seen;              /* from 0 to 1: how much of the average over tokens has been filled */
    float agreement, spread; /* the sums whose ratio is `recency` */
    float recency;           /* from 0 to 1: how far the last step tells of the next */
    uint32_t turn;           /* its last */
} ws_habits;

typedef struct {
    int weight;
    ws_type type;
    bool is_table;
    int64_t matrices, rows, columns;

    /* Set by the pager. */
    ws_place place;
    int64_t unit_rows, unit_count, unit_blocks, block_panels;
    size_t panel_bytes;
    ws_habits habits;
    struct ws_unit *units;
    const uint8_t **starts; /* [unit][block] */
    int32_t *blocks;        /* likewise */
} ws_stack;

typedef struct ws_pager ws_pager;

/* The least memory that a pool for these stacks can work in, and what it takes to hold them all. */
void ws_pool_range(const ws_stack *stacks, int count, uint64_t *least, uint64_t *whole);

typedef struct {
    const char *const *paths;
    int file_count;
    const ws_place *places; /* one for each stack */
    uint64_t bytes;         /* for the pool and all that goes with it; it takes no less than its least */
    bool direct;            /* see ws_readers_new */
    bool guesses;           /* whether to read the experts that the next layer is likely to choose */
    bool pin;
} ws_pager_options;

ws_status ws_pager_new(ws_stack *stacks, int count, const ws_pager_options *options, ws_pager **out);
void ws_pager_free(ws_pager *pager);

/* Fills the pool with the likeliest experts. `shares` has, for each expert of each stack, its chance to be chosen. */
ws_status ws_pager_warm(ws_pager *pager, const float *shares, size_t count, ws_team *team);
void ws_pager_counts(ws_pager *pager, ws_pool_counts *counts);

/* Around a run. It waits while another has the pager. */
ws_status ws_pager_begin(ws_pager *pager);
void ws_pager_end(ws_pager *pager);

/* ---- For kernels. Stacks that are given together have equal numbers of units, and are needed together. ---- */

/* The stack that a tensor's `data` stands for, or NULL if it is in memory. `pager` may be NULL. */
ws_stack *ws_paged(const ws_pager *pager, const void *data);

static inline bool ws_stack_has_shape(const ws_stack *stack, int rank, const int64_t *shape) {
    return rank == (stack->is_table ? 2 : 3) && (stack->is_table || shape[0] == stack->matrices) &&
           shape[rank - 2] == stack->rows && shape[rank - 1] == stack->columns;
}

/* Says which experts, or rows of a table, so many tokens are about to use. The ids must be in range. */
void ws_pager_want(ws_pager *pager, ws_stack *const *stacks, int count, const int32_t *ids, int64_t id_count,
                   int64_t tokens);
bool ws_pager_wants(const ws_stack *stack, int64_t unit);
/* The same for experts that are only likely. The next `ws_pager_want` of those stacks settles it. */
bool ws_pager_takes_guesses(const ws_pager *pager);
void ws_pager_guess(ws_pager *pager, ws_stack *const *stacks, int count, const int32_t *ids, int64_t id_count);
/* Starts reading what was asked for, in that order, as far as there is room. */
void ws_pager_start(ws_pager *pager);

/* A unit's panels may be read from when `has` is true, or `fetch` has succeeded, until its release. No other unit may
 * be fetched meanwhile. */
bool ws_pager_has(ws_stack *const *stacks, int count, int64_t unit);
ws_status ws_pager_fetch(ws_pager *pager, ws_stack *const *stacks, int count, int64_t unit, ws_team *team);
void ws_pager_release(ws_pager *pager, ws_stack *const *stacks, int count, int64_t unit);

static inline const uint8_t *ws_stack_panel(const ws_stack *stack, int64_t unit, int64_t panel) {
    return stack->starts[unit * stack->unit_blocks + panel / stack->block_panels] +
           (size_t)(panel % stack->block_panels) * stack->panel_bytes;
}
