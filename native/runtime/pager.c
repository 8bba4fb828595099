#include "runtime/pager.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/files.h"
#include "runtime/readers.h"

enum { USUAL_BLOCK_BYTES = 1 << 20, SHAPES_TRIED = 8, AHEAD_SHARE = 8, LEAST_UNITS = 3 /* one expert's matrices */ };

/* A unit's chance of use is a mix of its share of the last step and of the last few hundred tokens. Layers differ in
 * how much one token says of the next, so each stack fits its own mix by least squares. A saved routing counts as this
 * part of those tokens. */
static const float USUAL_DECAY = 0.995f, FIT_DECAY = 0.98f, ROUTING_WEIGHT = 0.3f;
/* A unit whose layer has just had its turn must keep its room for a whole step before it can be of use again. */
static const float COST_OF_WAITING = 0.7f;
/* A wrong guess costs a read, so guesses are only counted until this share of them has been right. */
static const float TRUSTED_ACCURACY = 0.5f, ACCURACY_DECAY = 0.5f;

typedef enum { UNWANTED, GUESSED, WANTED, IN_USE } demand;

typedef struct ws_unit {
    ws_stack *stack;
    ws_reading reading;
    int32_t held_at; /* 1 + its place among those that have blocks, or 0 */
    int32_t uses;
    float recent, usual;
    uint32_t read_in_run;
    uint8_t demand;
    bool was_guessed;
} unit;

struct ws_pager {
    ws_stack *stacks;
    int stack_count;
    ws_readers *readers;
    unit *units, **held, **wishes;
    const uint8_t **starts;
    int32_t *blocks, *free_blocks;
    int64_t unit_count, held_count, free_count, block_count, most_ahead, next_wish, wish_count;
    uint32_t run, turn, first_turn, turns_in_step; /* a turn is a call of ws_pager_want */
    _Atomic uint32_t holder;                       /* the process id of the run that has it, or 0 */
    bool guesses;
    float accuracy;
    int64_t right_guesses, all_guesses; /* in this run */
    ws_pool_counts counts;
};

static int64_t divided_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

static ws_stack cut_into_units(ws_stack stack, size_t payload) {
    stack.panel_bytes = ws_panel_bytes(stack.type, stack.columns);
    stack.block_panels = (int64_t)(payload / stack.panel_bytes);
    stack.unit_rows = stack.is_table ? stack.block_panels * WS_PANEL_ROWS : stack.rows;
    stack.unit_count = stack.is_table ? divided_up(stack.rows, stack.unit_rows) : stack.matrices;
    stack.unit_blocks = divided_up(ws_panels(stack.unit_rows), stack.block_panels);
    return stack;
}

typedef struct {
    size_t payload; /* of a block */
    int64_t units, blocks, least_blocks;
} geometry;

static geometry measure(const ws_stack *stacks, int count, size_t payload) {
    geometry all = {.payload = payload};
    for (int i = 0; i < count; i++) {
        ws_stack cut = cut_into_units(stacks[i], payload);
        all.units += cut.unit_count, all.blocks += cut.unit_count * cut.unit_blocks;
        if (LEAST_UNITS * cut.unit_blocks > all.least_blocks) all.least_blocks = LEAST_UNITS * cut.unit_blocks;
    }
    return all;
}

/* The pool's own tables have an entry for each block, and for each unit and block of the whole model. */
static uint64_t bytes_for_each_block(geometry of) { return ws_block_bytes(of.payload) + sizeof(ws_read) + 24; }

static uint64_t bytes_of(geometry of, int64_t blocks) {
    return (uint64_t)(blocks + WS_READERS) * bytes_for_each_block(of) + (uint64_t)of.blocks * 12 +
           (uint64_t)of.units * (sizeof(unit) + 2 * sizeof(unit *));
}

/* The size of block that wastes least, among whole numbers of the first stacks' panels. */
static geometry choose_geometry(const ws_stack *stacks, int count) {
    size_t widest = 0;
    for (int i = 0; i < count; i++)
        if (ws_panel_bytes(stacks[i].type, stacks[i].columns) > widest)
            widest = ws_panel_bytes(stacks[i].type, stacks[i].columns);
    geometry best = measure(stacks, count, widest);
    for (int i = 0; i < count && i < SHAPES_TRIED; i++) {
        size_t step = ws_panel_bytes(stacks[i].type, stacks[i].columns);
        step *= 1 + WS_SECTOR_BYTES / step;
        for (size_t payload = step; payload <= USUAL_BLOCK_BYTES; payload += step) {
            if (payload < widest) continue;
            geometry other = measure(stacks, count, payload);
            if (bytes_of(other, other.blocks) < bytes_of(best, best.blocks)) best = other;
        }
    }
    return best;
}

void ws_pool_range(const ws_stack *stacks, int count, uint64_t *least, uint64_t *whole) {
    geometry chosen = choose_geometry(stacks, count);
    *least = count ? bytes_of(chosen, chosen.least_blocks) : 0;
    *whole = count && chosen.blocks > chosen.least_blocks ? bytes_of(chosen, chosen.blocks) : *least;
}

static void empty_pool(ws_pager *self) {
    for (unit *each = self->units; each < self->units + self->unit_count; each++)
        *each = (unit){.stack = each->stack, .recent = each->recent, .usual = each->usual};
    for (int64_t i = 0; i < self->block_count; i++) self->free_blocks[i] = (int32_t)(self->block_count - 1 - i);
    self->free_count = self->block_count;
    self->held_count = self->next_wish = self->wish_count = 0;
}

static ws_status build(ws_pager *self, geometry shape, const ws_pager_options *options) {
    self->units = calloc((size_t)shape.units, sizeof(unit));
    self->wishes = calloc(2 * (size_t)shape.units, sizeof(unit *));
    self->starts = calloc((size_t)shape.blocks, sizeof *self->starts);
    self->blocks = calloc((size_t)shape.blocks, sizeof(int32_t));
    self->held = calloc((size_t)self->block_count, sizeof(unit *));
    self->free_blocks = calloc((size_t)self->block_count, sizeof(int32_t));
    if (!self->units || !self->wishes || !self->starts || !self->blocks || !self->held || !self->free_blocks)
        return ws_fail(WS_NO_MEMORY, "Out of memory for the pool's tables.");
    for (int64_t i = 0, blocks = 0; i < self->stack_count; i++) {
        ws_stack *stack = &self->stacks[i];
        *stack = cut_into_units(*stack, shape.payload);
        stack->place = options->places[i];
        if (stack->place.file < 0 || stack->place.file >= options->file_count ||
            (stack->place.in_panels && stack->place.offset % 64))
            return ws_fail(WS_DAMAGED, "A paged weight is out of place.");
        stack->units = self->units + self->unit_count, stack->starts = self->starts + blocks;
        stack->blocks = self->blocks + blocks;
        for (int64_t u = 0; u < stack->unit_count; u++) stack->units[u].stack = stack;
        self->unit_count += stack->unit_count, blocks += stack->unit_count * stack->unit_blocks;
    }
    empty_pool(self);
    WS_TRY(ws_readers_new(options->paths, options->file_count, options->direct, (int32_t)self->block_count,
                          ws_block_bytes(shape.payload), &self->readers));
    return options->pin ? ws_readers_pin(self->readers) : WS_OK;
}

ws_status ws_pager_new(ws_stack *stacks, int count, const ws_pager_options *options, ws_pager **out) {
    geometry shape = choose_geometry(stacks, count);
    if (!count || shape.blocks > 1 << 30) return ws_fail(WS_INVALID, "The model has nothing to page, or too much.");
    const uint64_t least = bytes_of(shape, shape.least_blocks), bytes = options->bytes < least ? least : options->bytes;
    ws_pager *self = calloc(1, sizeof *self);
    if (!self) return ws_fail(WS_NO_MEMORY, "Out of memory for the pool's tables.");
    uint64_t fitting = (bytes - bytes_of(shape, 0)) / bytes_for_each_block(shape);
    self->stacks = stacks, self->stack_count = count, self->guesses = options->guesses;
    self->block_count = fitting < (uint64_t)shape.blocks ? (int64_t)fitting : shape.blocks;
    self->most_ahead = self->block_count / AHEAD_SHARE;
    if (self->most_ahead < 2 * shape.least_blocks) self->most_ahead = 2 * shape.least_blocks;
    self->counts.bytes = bytes_of(shape, self->block_count);
    ws_status status = build(self, shape, options);
    if (status != WS_OK) return ws_pager_free(self), status;
    *out = self;
    return WS_OK;
}

void ws_pager_free(ws_pager *self) {
    if (!self) return;
    ws_readers_free(self->readers);
    free(self->units), free(self->wishes), free(self->held);
    free(self->starts), free(self->blocks), free(self->free_blocks);
    free(self);
}

/* In a forked child, the holder may be a thread that did not come along. */
static void lock(ws_pager *self) {
    for (uint32_t own = ws_os_process_id(); atomic_exchange(&self->holder, own) == own;)
        ws_os_sleep_on(&self->holder, own);
}

static void unlock(ws_pager *self) {
    self->holder = 0;
    ws_os_wake(&self->holder);
}

ws_status ws_pager_begin(ws_pager *self) {
    lock(self);
    bool is_new;
    ws_status status = ws_readers_prepare(self->readers, &is_new);
    if (is_new) empty_pool(self);
    if (status != WS_OK) return unlock(self), status;
    self->run++, self->first_turn = self->turn;
    return WS_OK;
}

void ws_pager_end(ws_pager *self) {
    for (int64_t i = 0; i < self->wish_count; i++)
        self->wishes[i]->demand = UNWANTED, self->wishes[i]->was_guessed = false;
    if (self->all_guesses)
        self->accuracy = ACCURACY_DECAY * self->accuracy +
                         (1 - ACCURACY_DECAY) * (float)self->right_guesses / (float)self->all_guesses;
    self->turns_in_step = self->turn - self->first_turn;
    self->next_wish = self->wish_count = self->right_guesses = self->all_guesses = 0;
    unlock(self);
}

void ws_pager_counts(ws_pager *self, ws_pool_counts *counts) {
    lock(self);
    *counts = self->counts;
    counts->bytes_read = ws_readers_bytes_read(self->readers);
    unlock(self);
}

ws_stack *ws_paged(const ws_pager *self, const void *data) {
    if (!self) return NULL;
    return (uintptr_t)data - (uintptr_t)self->stacks < (size_t)self->stack_count * sizeof(ws_stack) ? (ws_stack *)data
                                                                                                    : NULL;
}

/* From 0 to 1. */
static float worth_keeping(const ws_pager *self, const unit *one) {
    const ws_habits *habits = &one->stack->habits;
    const uint32_t since = self->turn - habits->turn;
    const float wait = since < self->turns_in_step ? 1 - (float)since / (float)self->turns_in_step : 0;
    return (one->usual + habits->recency * (one->recent - one->usual)) / (1 + COST_OF_WAITING * wait);
}

static bool is_whole(const unit *one) { return one->held_at && !one->reading.pending && !one->reading.spoiled; }

/* Nothing of it may be pending. */
static void evict(ws_pager *self, unit *victim) {
    const ws_stack *stack = victim->stack;
    memcpy(self->free_blocks + self->free_count, stack->blocks + (victim - stack->units) * stack->unit_blocks,
           (size_t)stack->unit_blocks * sizeof(int32_t));
    self->free_count += stack->unit_blocks;
    unit *last = self->held[--self->held_count];
    self->held[victim->held_at - 1] = last;
    last->held_at = victim->held_at;
    victim->held_at = 0;
}

/* The unit that would be missed least, of those whose demand is at most `most`. Among the wanted ones, those that this
 * run has read go last, so that it reads none twice. */
static unit *choose_victim(const ws_pager *self, demand most, bool may_be_pending) {
    unit *victim = NULL;
    float least = INFINITY;
    for (unit **at = self->held; at < self->held + self->held_count; at++) {
        const unit *one = *at;
        if (one->demand > most || (!may_be_pending && one->reading.pending)) continue;
        float worth = worth_keeping(self, one) + 4 * one->demand + 2 * (one->demand && one->read_in_run == self->run);
        if (one->reading.spoiled) worth = -1;
        if (worth < least) least = worth, victim = *at;
    }
    return victim;
}

/* There must be room. */
static void load(ws_pager *self, unit *one) {
    const ws_stack *stack = one->stack;
    const int64_t index = one - stack->units, block_rows = stack->block_panels * WS_PANEL_ROWS;
    const int64_t first_row =
        index * (stack->place.in_panels ? ws_panels(stack->unit_rows) * WS_PANEL_ROWS : stack->unit_rows);
    const size_t row_bytes =
        stack->place.in_panels ? stack->panel_bytes / WS_PANEL_ROWS : ws_row_bytes(stack->type, stack->columns);
    int64_t height = stack->unit_rows;
    if (stack->is_table && stack->rows - first_row < height) height = stack->rows - first_row;
    self->held[self->held_count++] = one;
    one->held_at = (int32_t)self->held_count, one->read_in_run = self->run;
    one->reading.spoiled = false;
    one->reading.problem = NULL;
    for (int64_t at = index * stack->unit_blocks, done = 0; done < height; at++, done += block_rows) {
        int64_t rows = height - done < block_rows ? height - done : block_rows;
        ws_read read = {stack->place.file,
                        stack->place.offset + (uint64_t)(first_row + done) * row_bytes,
                        stack->place.in_panels ? (size_t)ws_panels(rows) * stack->panel_bytes
                                               : (size_t)rows * row_bytes,
                        stack->type,
                        stack->place.in_panels ? 0 : rows,
                        stack->columns,
                        &one->reading};
        stack->blocks[at] = self->free_blocks[--self->free_count];
        stack->starts[at] = ws_readers_submit(self->readers, stack->blocks[at], &read);
    }
}

/* The blocks that this run has read for units it has yet to use, as far as their demand is at least `least`. */
static int64_t blocks_ahead(const ws_pager *self, demand least) {
    int64_t blocks = 0;
    for (unit **at = self->held; at < self->held + self->held_count; at++)
        if ((*at)->demand >= least && (*at)->read_in_run == self->run) blocks += (*at)->stack->unit_blocks;
    return blocks;
}

/* Reading further ahead than keeps the disk busy would only push out favourites. */
void ws_pager_start(ws_pager *self) {
    for (; self->next_wish < self->wish_count; self->next_wish++) {
        unit *wish = self->wishes[self->next_wish];
        if (wish->held_at && wish->reading.spoiled && !wish->reading.pending) evict(self, wish);
        if (wish->demand == UNWANTED || wish->held_at) continue;
        if (self->free_count < wish->stack->unit_blocks && blocks_ahead(self, wish->demand) >= self->most_ahead) return;
        while (self->free_count < wish->stack->unit_blocks) {
            unit *victim = choose_victim(self, UNWANTED, false);
            if (!victim) return;
            evict(self, victim);
        }
        load(self, wish);
    }
}

/* A run lists a unit once for a guess, and once for certain. Whatever else a plan asks for is read when it is used. */
static void wish_for(ws_pager *self, unit *one, demand how) {
    if (self->wish_count == 2 * self->unit_count) return;
    self->wishes[self->wish_count++] = one;
    one->demand = (uint8_t)how;
}

bool ws_pager_takes_guesses(const ws_pager *self) { return self->guesses; }

void ws_pager_guess(ws_pager *self, ws_stack *const *stacks, int count, const int32_t *ids, int64_t id_count) {
    for (const int32_t *id = ids; id < ids + id_count; id++)
        for (int i = 0; i < count; i++) {
            unit *one = &stacks[i]->units[*id];
            if (one->was_guessed || one->demand) continue;
            one->was_guessed = true;
            wish_for(self, one, self->accuracy >= TRUSTED_ACCURACY ? GUESSED : UNWANTED);
        }
}

static void count_use(ws_pager *self, const unit *one) {
    bool is_there = one->held_at && !one->reading.spoiled;
    ++*(!is_there ? &self->counts.misses : one->read_in_run == self->run ? &self->counts.foreseen : &self->counts.hits);
}

/* `tally` has the uses of each of the stack's units. */
static void learn_from(ws_stack *stack, const unit *tally, int64_t tokens) {
    ws_habits *habits = &stack->habits;
    const float kept = powf(USUAL_DECAY, (float)tokens);
    habits->seen = kept * habits->seen + 1 - kept;
    habits->agreement *= FIT_DECAY, habits->spread *= FIT_DECAY;
    for (unit *one = stack->units; one < stack->units + stack->unit_count; one++, tally++) {
        const float share = fminf((float)tally->uses / (float)tokens, 1), lead = one->recent - one->usual;
        habits->agreement += (share - one->usual) * lead, habits->spread += lead * lead;
        one->usual += (share - one->usual) * (1 - kept) / habits->seen;
        one->recent = share;
    }
    habits->recency = habits->spread > 0 ? fminf(fmaxf(habits->agreement / habits->spread, 0), 1) : 0;
}

void ws_pager_want(ws_pager *self, ws_stack *const *stacks, int count, const int32_t *ids, int64_t id_count,
                   int64_t tokens) {
    if (!tokens) return;
    unit *tally = stacks[0]->units;
    for (int64_t i = 0; i < id_count; i++) tally[stacks[0]->is_table ? ids[i] / stacks[0]->unit_rows : ids[i]].uses++;
    self->turn++;
    for (int i = 0; i < count; i++) learn_from(stacks[i], tally, tokens), stacks[i]->habits.turn = self->turn;
    for (int64_t index = 0; index < stacks[0]->unit_count; tally[index++].uses = 0)
        for (int i = 0; i < count; i++) {
            unit *one = &stacks[i]->units[index];
            const bool is_used = tally[index].uses;
            self->all_guesses += one->was_guessed, self->right_guesses += one->was_guessed && is_used;
            one->was_guessed = false;
            if (is_used && !stacks[i]->is_table) count_use(self, one);
            if (!is_used && one->demand == GUESSED && one->reading.pending) one->reading.spoiled = true;
            one->demand = UNWANTED;
            if (is_used) wish_for(self, one, WANTED);
        }
}

bool ws_pager_wants(const ws_stack *stack, int64_t index) { return stack->units[index].demand == WANTED; }

bool ws_pager_has(ws_stack *const *stacks, int count, int64_t index) {
    for (int i = 0; i < count; i++)
        if (!is_whole(&stacks[i]->units[index])) return false;
    for (int i = 0; i < count; i++) stacks[i]->units[index].demand = IN_USE;
    return true;
}

static ws_status wait_for(ws_pager *self, const unit *one, ws_team *team) {
    if (!one->reading.pending) return WS_OK;
    double began = ws_os_seconds();
    ws_readers_wait(self->readers, &one->reading, team);
    self->counts.stalled_seconds += ws_os_seconds() - began;
    return team->stopped ? ws_fail(WS_INTERRUPTED, "The run was interrupted.") : WS_OK;
}

/* At the cost of any other unit. A read that failed earlier is tried once more. */
static ws_status insist_on(ws_pager *self, unit *one, ws_team *team) {
    if (one->held_at && one->reading.spoiled) {
        WS_TRY(wait_for(self, one, team));
        evict(self, one);
    }
    while (!one->held_at && self->free_count < one->stack->unit_blocks) {
        unit *victim = choose_victim(self, WANTED, true);
        if (!victim) return ws_fail(WS_NO_MEMORY, "The pool is too small for one of the model's products.");
        WS_TRY(wait_for(self, victim, team));
        evict(self, victim);
    }
    if (!one->held_at) load(self, one);
    return WS_OK;
}

static ws_status fetch(ws_pager *self, ws_stack *const *stacks, int count, int64_t index, ws_team *team) {
    for (int i = 0; i < count; i++) WS_TRY(insist_on(self, &stacks[i]->units[index], team));
    for (int i = 0; i < count; i++) {
        const unit *one = &stacks[i]->units[index];
        WS_TRY(wait_for(self, one, team));
        WS_TRY(ws_check_read(ws_readers_path(self->readers, stacks[i]->place.file), one->reading.problem));
    }
    return WS_OK;
}

ws_status ws_pager_fetch(ws_pager *self, ws_stack *const *stacks, int count, int64_t index, ws_team *team) {
    for (int i = 0; i < count; i++) stacks[i]->units[index].demand = IN_USE;
    ws_status status = fetch(self, stacks, count, index, team);
    for (int i = 0; i < count && status != WS_OK; i++) stacks[i]->units[index].demand = UNWANTED;
    return status;
}

void ws_pager_release(ws_pager *self, ws_stack *const *stacks, int count, int64_t index) {
    for (int i = 0; i < count; i++) stacks[i]->units[index].demand = UNWANTED;
    ws_pager_start(self);
}

static int by_falling_chance(const void *first, const void *second) {
    const unit *a = *(unit *const *)first, *b = *(unit *const *)second;
    return a->usual != b->usual ? (a->usual < b->usual) - (a->usual > b->usual) : (a > b) - (a < b);
}

static ws_status warm(ws_pager *self, const float *shares, ws_team *team) {
    int64_t count = 0;
    for (unit *each = self->units; each < self->units + self->unit_count; each++) {
        if (each->stack->is_table) continue;
        each->recent = each->usual = fminf(fmaxf(shares[count], 0), 1);
        each->stack->habits.seen = ROUTING_WEIGHT;
        self->wishes[count++] = each;
    }
    qsort(self->wishes, (size_t)count, sizeof(unit *), by_falling_chance);
    for (unit **at = self->wishes; at < self->wishes + count && (*at)->usual; at++)
        if (!(*at)->held_at && self->free_count >= (*at)->stack->unit_blocks) load(self, *at);
    double stalled = self->counts.stalled_seconds;
    for (int64_t i = 0; i < self->held_count; i++) WS_TRY(wait_for(self, self->held[i], team));
    self->counts.stalled_seconds = stalled;
    return WS_OK;
}

ws_status ws_pager_warm(ws_pager *self, const float *shares, size_t count, ws_team *team) {
    size_t experts = 0;
    for (int i = 0; i < self->stack_count; i++)
        experts += self->stacks[i].is_table ? 0 : (size_t)self->stacks[i].matrices;
    if (count != experts) return ws_fail(WS_INVALID, "The routing is for a model with other experts.");
    WS_TRY(ws_pager_begin(self));
    ws_status status = warm(self, shares, team);
    ws_pager_end(self);
    return status;
}
