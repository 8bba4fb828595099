/* Embedding lookups with their pooling, for many tables at once. compiler/ir/bags.py has the meaning.
 *
 * A chunk is a few neighbouring bags, for a block of many rows, so a table's popular rows and its page table stay in
 * the cache while they are needed. Where each item names its row, a block's items are found by bisection, which
 * presumes that they are in order. If that proves wrong, or anything fails, the whole call is done again as one chunk.
 * Table rows are asked for as they join a queue, and are added when as many again have joined, so that many reads from
 * memory are under way at all times, whichever tables they are from. */
#include <stdatomic.h>

#include "kernels/general.h"
#include "kernels/kernels.h"

typedef enum { COPIED, EACH, BY_ROW, BY_OFFSET } grouping;
typedef enum { SUM, MEAN, SQRTN } pooling;
enum { QUEUED = 32, MOST_PREFETCHED = 8 * CACHE_LINE, FEWEST_ROWS = 16, MOST_ROWS = 512 };
enum { FEWEST_ITEMS = 64, MOST_ITEMS = 4096, CHUNKS_PER_THREAD = 4 }; /* of a chunk */

typedef struct {
    int32_t start, length; /* in the call's advice */
} advice;

typedef struct {
    int32_t grouping, pooling, default_id, column, wraps, skips_negative_ids, skips_negative_rows, interleaved;
    int32_t tables, weighted, masked;
    advice about_ids, about_groups, about_parts;
} form;

typedef struct {
    form is;
    const ws_tensor *tables, *ids, *groups, *weights, *mask;
    int64_t items, complete; /* the latter have all their parts */
    int64_t table_rows, first_column, width, row_bytes;
    uint32_t kind;
} bag;

typedef struct {
    int32_t members;
    float divisor;
} tally;

typedef struct {
    const ws_call *call;
    const bag *bags;
    const int32_t *firsts; /* each group's first bag, and then the number of bags */
    int64_t groups, block_rows;
    tally *tallies; /* for each thread, for each row of a block, of the bag at hand */
    _Atomic bool is_troubled;
} bags_job;

/* What to do with a row. compiler/codegen/pooling.py has these, and the layout of an entry. */
typedef enum { F32_ROW, F16_ROW, BF16_ROW, INT8_ROW, ADDS = 4, DIVIDES = 8, ACTION_BITS = 4 } action;
enum { INT8_HEAD = 8 }; /* a row of bytes starts with its scale and its offset, in f32 */

typedef struct {
    const char *from;
    float *to;
    float weight;  /* or the divisor */
    uint32_t kind; /* the width, and below it the action */
} entry;

typedef void drain_fn(const entry *first, const entry *end);

typedef struct {
    drain_fn *drain;
    entry *next, *end; /* in the half that is being filled */
    entry *earlier;    /* the other half, once it is full */
    entry entries[2 * QUEUED];
    tally *tallies;
} queue;

/* Tables of 8 or 4 columns are common, and narrower than some levels' vectors. */
#define ADD_IN(count)                                                             \
    for (; count < LANES && i + count <= width; i += count) {                     \
        float __attribute__((vector_size(4 * count))) row, sum;                   \
        memcpy(&row, from + 4 * i, sizeof row), memcpy(&sum, to + i, sizeof sum); \
        sum += row * weight;                                                      \
        memcpy(to + i, &sum, sizeof sum);                                         \
    }

INLINE void add_floats(float *to, const char *from, float weight, int width) {
    int i = 0;
    for (; i + LANES <= width; i += LANES) vf_store(to + i, vf_load(to + i) + vf_load(from + 4 * i) * weight);
    ADD_IN(8)
    ADD_IN(4)
    ADD_IN(1)
}

INLINE vf decode(action stored, const char *from, int first, int64_t count) {
    uint16_t halves[LANES] = {0};
    if (stored != INT8_ROW) {
        ws_move(halves, from + 2 * first, 2 * count);
        return stored == F16_ROW ? vf_from_f16(halves) : (vf)(vu_from_u16(halves) << 16);
    }
    float head[2];
    memcpy(head, from, INT8_HEAD);
    ws_move(halves, from + INT8_HEAD + first, count);
    return vf_from_vi(vi_from_i8((const int8_t *)halves)) * head[0] + head[1];
}

static void add_decoded(const entry *e) {
    for (int i = 0, width = (int)(e->kind >> ACTION_BITS); i < width; i += LANES) {
        int64_t count = least(LANES, width - i);
        vf row = decode(e->kind % ADDS, e->from, i, count);
        vf_store_some(e->to + i, count, e->kind & ADDS ? vf_load_some(e->to + i, count, 0) + row * e->weight : row);
    }
}

static void drain_any_width(const entry *e, const entry *end) {
    for (; e < end; e++) {
        const int width = (int)(e->kind >> ACTION_BITS);
        float *to = e->to, weight = e->weight;
        switch (e->kind % (1 << ACTION_BITS)) {
        case ADDS: add_floats(to, e->from, weight, width); break;
        case F32_ROW: ws_move(to, e->from, 4 * (int64_t)width); break;
        case DIVIDES:
            if (weight == 0) memset(to, 0, (size_t)width * sizeof(float));
            for (int i = 0; i < width && weight != 0; i++) to[i] /= weight;
            break;
        default: add_decoded(e);
        }
    }
}

static entry *change_halves(queue *waiting) {
    if (waiting->earlier) waiting->drain(waiting->earlier, waiting->earlier + QUEUED);
    waiting->earlier = waiting->end - QUEUED;
    waiting->end = waiting->entries + (waiting->earlier == waiting->entries ? 2 * QUEUED : QUEUED);
    return waiting->end - QUEUED;
}

/* `next` stands in for the queue's own, so that a loop can keep it in a register. */
INLINE void enqueue(queue *waiting, entry **next, entry e) {
    *(*next)++ = e;
    if (*next == waiting->end) *next = change_halves(waiting);
}

static ws_status advise(const ws_call *call, advice about) {
    const char *text = call->inputs[1].data;
    char cause[WS_MESSAGE_BYTES];
    return ws_fail(WS_INVALID, "%s%s%.*s", strcpy(cause, ws_last_error()), about.length ? " " : "", about.length,
                   text + about.start);
}

static ws_status refuse_lengths(const ws_call *call, advice about) {
    ws_fail(WS_INVALID, "The parts of a sparse feature differ in length.");
    return advise(call, about);
}

/* False if there is no such row. `lone_table` is the data of a bag's only table, or NULL. */
INLINE bool fetch(queue *waiting, entry **next, const bag *b, const char *lone_table, int64_t id, entry e) {
    if (id < 0 && b->is.wraps) id += b->table_rows;
    if ((uint64_t)id >= (uint64_t)b->table_rows) return false;
    const ws_tensor *table = b->tables;
    if (!lone_table && b->is.interleaved) {
        table += id % b->is.tables, id /= b->is.tables;
        if (id >= table->shape[0]) return false;
    }
    while (!lone_table && id >= table->shape[0]) id -= table++->shape[0];
    e.from = (lone_table ? lone_table : (const char *)table->data) + id * b->row_bytes;
    const int64_t last = least(b->row_bytes, MOST_PREFETCHED) - 1;
    __builtin_prefetch(e.from);
    for (int64_t at = CACHE_LINE; at < last; at += CACHE_LINE) __builtin_prefetch(e.from + at);
    __builtin_prefetch(e.from + last);
    enqueue(waiting, next, e);
    return true;
}

INLINE int64_t step_of(const ws_tensor *ids) { return ids->rank == 2 ? ids->shape[1] : 1; }

static int64_t first_item_of(const bag *b, int64_t row) {
    if (!row) return 0;
    int64_t low = 0;
    for (int64_t high = b->complete, step = step_of(b->groups); low < high;) {
        int64_t middle = (low + high) / 2;
        bool is_before = ws_id_at(b->groups, middle * step) < row;
        low = is_before ? middle + 1 : low, high = is_before ? high : middle;
    }
    return low;
}

/* As Python takes the ends of a slice. */
static int64_t offset_of(const bag *b, int64_t row) {
    int64_t offset = row < b->groups->shape[0] ? ws_id_at(b->groups, row) : b->items;
    return offset < 0 ? greatest(offset + b->items, 0) : least(offset, b->items);
}

/* A `plain` bag has one table, no mask, and all parts for each item, as i64 if they are integers. */
INLINE ws_status add_items(const bags_job *job, const bag *given, queue *waiting, grouping by, bool plain,
                           int64_t first_row, int64_t end_row) {
    const bag b = *given; /* in registers, whatever is stored meanwhile */
    ws_tensor ids = *b.ids, groups = by == EACH ? ids : *b.groups;
    if (plain) ids.type = groups.type = WS_I64;
    const int64_t id_step = step_of(&ids), row_step = step_of(&groups);
    const int64_t rows = job->call->outputs->shape[0], columns = job->call->outputs->shape[1];
    const uint8_t *mask = !plain && b.mask ? b.mask->data : NULL;
    const char *weights = b.weights ? b.weights->data : NULL, *lone_table = b.is.tables == 1 ? b.tables->data : NULL;
    if (plain && !lone_table) __builtin_unreachable();
    const bool counts = b.is.pooling != SUM || b.is.default_id >= 0;
    const uint32_t kind = b.kind | (by != EACH || weights ? ADDS : 0);
    float *sums = (float *)job->call->outputs->data + b.first_column;
    tally *tallies = waiting->tallies;
    entry *next = waiting->next;
    /* By offsets, each row has a run of items. Otherwise there is one run. */
    for (int64_t run = first_row; run < (by == BY_OFFSET ? end_row : first_row + 1); run++) {
        int64_t row = run, i = by == EACH ? run : by == BY_ROW ? first_item_of(given, run) : offset_of(given, run);
        const int64_t end = by == EACH        ? end_row
                            : by == BY_OFFSET ? offset_of(given, run + 1)
                            : end_row == rows ? b.items
                                              : first_item_of(given, end_row);
        for (; i < end; i++) {
            if (mask && !mask[i]) continue;
            if (!plain && i >= ids.shape[0]) return refuse_lengths(job->call, b.is.about_parts);
            int64_t id = ws_id_at(&ids, i * id_step + b.is.column);
            if (id < 0 && b.is.skips_negative_ids) continue;
            if (!plain && i >= b.complete) return refuse_lengths(job->call, b.is.about_parts);
            if (by != BY_OFFSET) row = by == EACH ? i : ws_id_at(&groups, i * row_step);
            if (by == BY_ROW && (row < first_row || row >= end_row)) {
                if (row < 0 && b.is.skips_negative_rows) continue;
                return ws_fail_id(row, rows), advise(job->call, b.is.about_groups);
            }
            float weight = 1;
            if (weights) memcpy(&weight, weights + 4 * i, 4);
            if (!fetch(waiting, &next, &b, lone_table, id, (entry){NULL, sums + row * columns, weight, kind}))
                return ws_fail_id(id, b.table_rows), advise(job->call, b.is.about_ids);
            if (!counts) continue;
            tallies[row - first_row].members++;
            tallies[row - first_row].divisor += b.is.pooling == SQRTN ? weight * weight : weight;
        }
    }
    waiting->next = next;
    return WS_OK;
}

static ws_status add_all_items(const bags_job *job, const bag *b, queue *waiting, int64_t first, int64_t end) {
    const bool plain = b->is.tables == 1 && !b->mask && b->complete == b->items && b->ids->type == WS_I64 &&
                       (!b->groups || b->groups->type == WS_I64);
#define ADD_ITEMS(by) \
    plain ? add_items(job, b, waiting, by, true, first, end) : add_items(job, b, waiting, by, false, first, end)
    switch (b->is.grouping) {
    case EACH: return ADD_ITEMS(EACH);
    case BY_ROW: return ADD_ITEMS(BY_ROW);
    default:
        if (b->groups->shape[0] < job->call->outputs->shape[0]) return refuse_lengths(job->call, b->is.about_groups);
        return ADD_ITEMS(BY_OFFSET);
    }
}

static ws_status run_bag(const bags_job *job, const bag *b, queue *waiting, int64_t first, int64_t end) {
    const int64_t columns = job->call->outputs->shape[1];
    float *sums = (float *)job->call->outputs->data + b->first_column;
    if (!b->ids) {
        for (int64_t row = first; row < end; row++) {
            entry e = {(const char *)b->tables->data + row * b->row_bytes, sums + row * columns, 1, b->kind};
            drain_any_width(&e, &e + 1);
        }
        return WS_OK;
    }
    const bool counts = b->is.pooling != SUM || b->is.default_id >= 0;
    if (counts) memset(waiting->tallies, 0, (size_t)(end - first) * sizeof(tally));
    WS_TRY(add_all_items(job, b, waiting, first, end));
    for (int64_t row = first; row < end && counts; row++) {
        const tally found = waiting->tallies[row - first];
        float *to = sums + row * columns, divisor = b->is.pooling == SQRTN ? sqrtf(found.divisor) : found.divisor;
        if (found.members && b->is.pooling != SUM && divisor != 1)
            enqueue(waiting, &waiting->next, (entry){NULL, to, divisor, (uint32_t)b->width << ACTION_BITS | DIVIDES});
        if (!found.members && b->is.default_id >= 0 &&
            !fetch(waiting, &waiting->next, b, NULL, b->is.default_id, (entry){NULL, to, 1, b->kind}))
            return ws_fail_id(b->is.default_id, b->table_rows);
    }
    return WS_OK;
}

static bool writes_each_row(const bag *b) { return !b->groups && !b->mask && !b->weights && !b->is.skips_negative_ids; }

static ws_status run_bags(const bags_job *job, const bag *bags, const bag *end_bag, int64_t first, int64_t end,
                          int thread) {
    const ws_tensor *out = job->call->outputs;
    const size_t bytes = (size_t)(end_bag[-1].first_column + end_bag[-1].width - bags->first_column) * sizeof(float);
    bool needs_zeros = false;
    for (const bag *b = bags; b < end_bag; b++) needs_zeros |= !writes_each_row(b);
    for (int64_t row = first; row < end && needs_zeros; row++)
        memset((float *)out->data + row * out->shape[1] + bags->first_column, 0, bytes);
    queue waiting;
    waiting.drain = job->call->code ? (drain_fn *)job->call->code : drain_any_width;
    waiting.next = waiting.entries, waiting.end = waiting.entries + QUEUED, waiting.earlier = NULL;
    waiting.tallies = job->tallies + thread * round_up(job->block_rows, FEWEST_ROWS);
    for (const bag *b = bags; b < end_bag; b++) WS_TRY(run_bag(job, b, &waiting, first, end));
    if (waiting.earlier) waiting.drain(waiting.earlier, waiting.earlier + QUEUED);
    waiting.drain(waiting.end - QUEUED, waiting.next);
    return WS_OK;
}

static void run_chunk(void *argument, int64_t chunk, int thread) {
    bags_job *job = argument;
    const int32_t *group = job->firsts + chunk % job->groups;
    int64_t first = chunk / job->groups * job->block_rows,
            end = least(first + job->block_rows, job->call->outputs->shape[0]);
    if (!job->is_troubled && run_bags(job, job->bags + group[0], job->bags + group[1], first, end, thread) != WS_OK)
        job->is_troubled = true;
}

/* A group spans a few cache lines of a row, unless the rows are few, so that threads seldom write to the same line.
 * Returns the number of chunks. */
static int64_t divide_work(bags_job *job, int32_t *firsts, int64_t count, int64_t items) {
    const int64_t rows = job->call->outputs->shape[0], threads = job->call->team->threads;
    const int64_t wanted = least(items / FEWEST_ITEMS, greatest(items / MOST_ITEMS, CHUNKS_PER_THREAD * threads));
    int64_t blocks = divide_up(rows, MOST_ROWS), gathered = 0, columns = 0;
    firsts[0] = 0, job->firsts = firsts, job->groups = 0;
    for (int64_t i = 0; i < count; i++) {
        gathered += job->bags[i].items, columns += job->bags[i].width;
        bool is_wide = columns * 4 >= 4 * CACHE_LINE || rows < FEWEST_ROWS;
        if (i + 1 == count || (is_wide && gathered * wanted >= items * blocks))
            firsts[++job->groups] = (int32_t)i + 1, gathered = columns = 0;
    }
    blocks = greatest(blocks, wanted / job->groups);
    job->block_rows = round_up(divide_up(rows, blocks), FEWEST_ROWS);
    return divide_up(rows, job->block_rows) * job->groups;
}

static bool is_table(const ws_tensor *x) {
    if (ws_is(x, WS_I8, 2)) return x->shape[1] >= INT8_HEAD;
    return ws_is(x, WS_F32, 2) || ws_is(x, WS_F16, 2) || ws_is(x, WS_BF16, 2);
}

static bool has_ids(const ws_tensor *x) {
    return (ws_holds(x, WS_I64) || ws_holds(x, WS_I32)) && x->rank && x->rank <= 2;
}
static bool is_inside(const ws_tensor *text, advice a) {
    return a.start >= 0 && a.length >= 0 && a.length <= text->shape[0] - a.start;
}

static ws_status read_bag(ws_call *call, bag *b, const ws_tensor **next) {
    const form *is = &b->is;
    const int64_t rows = call->outputs->shape[0], left = call->inputs + call->input_count - *next;
    WS_EXPECT(call, is->grouping >= COPIED && is->grouping <= BY_OFFSET && is->pooling >= SUM && is->pooling <= SQRTN);
    int others = (is->grouping >= EACH) + (is->grouping >= BY_ROW) + !!is->weighted + !!is->masked;
    WS_EXPECT(call, is->tables > 0 && is->tables <= left - others);
    WS_EXPECT(call, is_inside(&call->inputs[1], is->about_ids) && is_inside(&call->inputs[1], is->about_groups));
    WS_EXPECT(call, is_inside(&call->inputs[1], is->about_parts));
    b->tables = *next, b->table_rows = 0;
    for (; *next < b->tables + is->tables; b->table_rows += (*next)++->shape[0])
        WS_EXPECT(call,
                  is_table(*next) && ws_is_matrix(*next, b->tables->type, (*next)->shape[0], b->tables->shape[1]));
    const ws_type type = b->tables->type;
    b->row_bytes = b->tables->shape[1] * ws_element_bytes(b->tables);
    b->width = b->tables->shape[1] - (type == WS_I8 ? INT8_HEAD : 0);
    if (b->width >> (32 - ACTION_BITS)) return ws_fail(WS_INVALID, "A table's rows are too long.");
    b->kind = (uint32_t)b->width << ACTION_BITS | (type == WS_F32    ? F32_ROW
                                                   : type == WS_F16  ? F16_ROW
                                                   : type == WS_BF16 ? BF16_ROW
                                                                     : INT8_ROW);
    b->ids = is->grouping >= EACH ? (*next)++ : NULL, b->groups = is->grouping >= BY_ROW ? (*next)++ : NULL;
    b->weights = is->weighted ? (*next)++ : NULL, b->mask = is->masked ? (*next)++ : NULL;
    b->items = rows;
    if (!b->ids) {
        WS_EXPECT(call, is->tables == 1 && b->table_rows == rows);
        return WS_OK;
    }
    WS_EXPECT(call, has_ids(b->ids) && is->column >= 0 && is->column < step_of(b->ids));
    WS_EXPECT(call, !b->groups || (has_ids(b->groups) && (is->grouping == BY_ROW || b->groups->rank == 1)));
    WS_EXPECT(call, (!b->weights || ws_is(b->weights, WS_F32, 1)) && (!b->mask || ws_is(b->mask, WS_BOOL, 1)));
    b->complete = b->items = (b->mask ? b->mask : b->ids)->shape[0];
    WS_EXPECT(call, is->grouping != EACH || b->items == rows);
    if (b->weights) b->complete = least(b->complete, b->weights->shape[0]);
    if (is->grouping == BY_ROW) b->complete = least(b->complete, step_of(b->groups) ? b->groups->shape[0] : 0);
    return WS_OK;
}

/* forms i32 [bags, 17], advice u8 [n], then for each bag its tables, ids?, groups?, weights?, mask? -> [rows, columns].
 * The inputs may be at any address. */
ws_status bags_kernel(ws_call *call) {
    const ws_tensor *forms = call->inputs, *next = forms + 2, *out = call->outputs;
    WS_EXPECT(call, call->input_count > 2 && ws_call_takes(call, call->input_count, 1, 0) && ws_is(out, WS_F32, 2));
    const int64_t count = forms->shape[0], rows = out->shape[0];
    WS_EXPECT(call, ws_is_matrix(forms, WS_I32, count, sizeof(form) / 4) && count > 0 && count < call->input_count &&
                        ws_is(forms + 1, WS_U8, 1));
    size_t total = 0, listed = set_aside(&total, (size_t)count * sizeof(bag));
    size_t firsts = set_aside(&total, (size_t)(count + 1) * sizeof(int32_t));
    size_t tallies = set_aside(&total, (size_t)greatest(rows, MOST_ROWS * call->team->threads) * sizeof(tally));
    WS_TRY(ws_buffer_reserve(call->scratch, total));
    bag *bags = in_scratch(call, listed);
    int64_t columns = 0, items = 0;
    for (bag *b = bags; b < bags + count; items += b->items, columns += b++->width) {
        memcpy(&b->is, (const char *)forms->data + (size_t)(b - bags) * sizeof(form), sizeof(form));
        b->first_column = columns;
        WS_TRY(read_bag(call, b, &next));
        call->bytes_read += (double)b->items * (double)b->row_bytes;
    }
    WS_EXPECT(call, columns == out->shape[1] && next == call->inputs + call->input_count);

    bags_job job = {call, bags, .tallies = in_scratch(call, tallies)};
    const int64_t chunks = !rows ? 0 : divide_work(&job, in_scratch(call, firsts), count, items);
    if (chunks > 1) ws_parallel(call->team, chunks, run_chunk, &job);
    return chunks > 1 && !job.is_troubled ? WS_OK : run_bags(&job, bags, bags + count, 0, rows, 0);
}
