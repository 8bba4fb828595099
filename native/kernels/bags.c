/* Embedding lookups with their pooling, for many tables at once. compiler/ir/bags.py has the meaning.
 *
 * A chunk is a block of the result's rows, for all bags, so no two threads share a cache line. Where each item names
 * its row, a block's items are found by bisection, which presumes that they are in order. If that proves wrong, or
 * anything fails, the whole call is done again as one block. Table rows are asked for as they join a queue, and are
 * added when it is full, so that many reads from memory are under way at once, whichever tables they are from. */
#include <stdatomic.h>

#include "kernels/general.h"
#include "kernels/kernels.h"

typedef enum { COPIED, EACH, BY_ROW, BY_OFFSET } grouping;
typedef enum { SUM, MEAN, SQRTN } pooling;
enum { QUEUED = 96, MOST_PREFETCHED = 8 * CACHE_LINE, FEWEST_ROWS = 16, ITEMS_PER_BLOCK = 4096, SHARED_ITEMS = 1024 };

typedef struct {
    int32_t start, length; /* in the call's advice */
} advice;

typedef struct {
    int32_t grouping, pooling, default_id, column, wraps, skips_negative_ids, skips_negative_rows, interleaved;
    int32_t tables, weighted, masked;
    advice about_ids, about_groups;
} form;

typedef struct {
    form is;
    const ws_tensor *tables, *ids, *groups, *weights, *mask;
    int64_t items, complete; /* the latter have all their parts */
    int64_t table_rows, first_column;
} bag;

typedef struct {
    const ws_call *call;
    const bag *bags;
    int64_t bag_count, block_rows;
    int32_t *members; /* for each row, of the bag at hand */
    float *divisors;
    _Atomic bool is_troubled;
} bags_job;

typedef struct {
    const char *from; /* NULL to divide by the weight instead */
    float *to;
    float weight;
    int32_t width;
    ws_type type;
    bool adds;
} entry;

typedef struct {
    int count;
    entry entries[QUEUED];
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

static void add_halves(const entry *e) {
    for (int i = 0; i < e->width; i += LANES) {
        uint16_t halves[LANES] = {0};
        int64_t count = least(LANES, e->width - i);
        ws_move(halves, e->from + 2 * i, 2 * count);
        vf row = e->type == WS_F16 ? vf_from_f16(halves) : (vf)(vu_from_u16(halves) << 16);
        vf_store_some(e->to + i, count, e->adds ? vf_load_some(e->to + i, count, 0) + row * e->weight : row);
    }
}

static void drain(queue *waiting) {
    for (const entry *e = waiting->entries, *end = e + waiting->count; e < end; e++) {
        if (!e->from) {
            float *to = e->to, divisor = e->weight;
            for (int i = 0, width = e->width; i < width; i++) to[i] = divisor == 0 ? 0 : to[i] / divisor;
        } else if (e->type != WS_F32) {
            add_halves(e);
        } else if (e->adds) {
            add_floats(e->to, e->from, e->weight, e->width);
        } else {
            ws_move(e->to, e->from, 4 * (int64_t)e->width);
        }
    }
    waiting->count = 0;
}

INLINE void enqueue(queue *waiting, entry e) {
    waiting->entries[waiting->count++] = e;
    if (waiting->count == QUEUED) drain(waiting);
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

/* False if there is no such row. */
INLINE bool fetch(queue *waiting, const bag *b, int64_t id, float *to, float weight, bool adds) {
    const ws_tensor *table = b->tables;
    if (id < 0 && b->is.wraps) id += b->table_rows;
    if ((uint64_t)id >= (uint64_t)b->table_rows) return false;
    if (b->is.interleaved) {
        table += id % b->is.tables, id /= b->is.tables;
        if (id >= table->shape[0]) return false;
    }
    while (id >= table->shape[0]) id -= table++->shape[0];
    const int64_t bytes = table->shape[1] * (table->type == WS_F32 ? 4 : 2), wanted = least(bytes, MOST_PREFETCHED);
    const char *from = (const char *)table->data + id * bytes;
    for (int64_t at = 0; at < wanted; at += CACHE_LINE) __builtin_prefetch(from + at);
    __builtin_prefetch(from + wanted - 1);
    enqueue(waiting, (entry){from, to, weight, (int32_t)table->shape[1], table->type, adds});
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

/* `row` is that of all these items, unless each names its own or is one. */
INLINE ws_status add_items(const bags_job *job, const bag *given, queue *waiting, grouping by, int64_t first,
                           int64_t end, int64_t row, int64_t first_row, int64_t end_row) {
    const bag b = *given; /* in registers, whatever is stored meanwhile */
    const ws_tensor ids = *b.ids, groups = by == BY_ROW ? *b.groups : ids, *out = job->call->outputs;
    const int64_t id_step = step_of(&ids), row_step = step_of(&groups), columns = out->shape[1];
    const uint8_t *mask = b.mask ? b.mask->data : NULL;
    const bool counts = b.is.pooling != SUM || b.is.default_id >= 0;
    float *sums = (float *)out->data + b.first_column;
    for (int64_t i = first; i < end; i++) {
        if (mask && !mask[i]) continue;
        if (i >= ids.shape[0]) return refuse_lengths(job->call, b.is.about_ids);
        int64_t id = ws_id_at(&ids, i * id_step + b.is.column);
        if (id < 0 && b.is.skips_negative_ids) continue;
        if (i >= b.complete) return refuse_lengths(job->call, b.is.about_ids);
        if (by != BY_OFFSET) row = by == EACH ? i : ws_id_at(&groups, i * row_step);
        if (by == BY_ROW && (row < first_row || row >= end_row)) {
            if (row < 0 && b.is.skips_negative_rows) continue;
            return ws_fail_id(row, out->shape[0]), advise(job->call, b.is.about_groups);
        }
        float weight = 1;
        if (b.weights) memcpy(&weight, (const char *)b.weights->data + 4 * i, 4);
        if (!fetch(waiting, &b, id, sums + row * columns, weight, by != EACH || b.weights))
            return ws_fail_id(id, b.table_rows), advise(job->call, b.is.about_ids);
        if (counts) job->members[row]++, job->divisors[row] += b.is.pooling == SQRTN ? weight * weight : weight;
    }
    return WS_OK;
}

static ws_status run_bag(const bags_job *job, const bag *b, queue *waiting, int64_t first, int64_t end) {
    const ws_tensor *out = job->call->outputs;
    const int64_t rows = out->shape[0], columns = out->shape[1], width = b->tables->shape[1];
    const bool counts = b->is.pooling != SUM || b->is.default_id >= 0;
    float *sums = (float *)out->data + b->first_column;
    for (int64_t row = first; row < end && counts; row++) job->members[row] = 0, job->divisors[row] = 0;
    switch (b->is.grouping) {
    case COPIED:
        for (int64_t row = first; row < end; row++) fetch(waiting, b, row, sums + row * columns, 1, false);
        return WS_OK;
    case EACH: WS_TRY(add_items(job, b, waiting, EACH, first, end, 0, first, end)); break;
    case BY_ROW:
        WS_TRY(add_items(job, b, waiting, BY_ROW, first_item_of(b, first),
                         end == rows ? b->items : first_item_of(b, end), 0, first, end));
        break;
    default:
        if (b->groups->shape[0] < rows) return refuse_lengths(job->call, b->is.about_groups);
        for (int64_t row = first; row < end; row++)
            WS_TRY(add_items(job, b, waiting, BY_OFFSET, offset_of(b, row), offset_of(b, row + 1), row, first, end));
    }
    for (int64_t row = first; row < end && counts; row++) {
        float *to = sums + row * columns, divisor = job->divisors[row];
        if (job->members[row] && b->is.pooling != SUM && divisor != 1)
            enqueue(waiting, (entry){.to = to, b->is.pooling == MEAN ? divisor : sqrtf(divisor), (int32_t)width});
        if (!job->members[row] && b->is.default_id >= 0 && !fetch(waiting, b, b->is.default_id, to, 1, false))
            return ws_fail_id(b->is.default_id, b->table_rows);
    }
    return WS_OK;
}

static ws_status run_rows(const bags_job *job, int64_t first, int64_t end) {
    const ws_tensor *out = job->call->outputs;
    memset((float *)out->data + first * out->shape[1], 0, (size_t)((end - first) * out->shape[1]) * sizeof(float));
    queue waiting;
    waiting.count = 0;
    for (const bag *b = job->bags; b < job->bags + job->bag_count; b++) WS_TRY(run_bag(job, b, &waiting, first, end));
    drain(&waiting);
    return WS_OK;
}

static void run_block(void *argument, int64_t block, int thread) {
    bags_job *job = argument;
    int64_t first = block * job->block_rows, end = least(first + job->block_rows, job->call->outputs->shape[0]);
    (void)thread;
    if (!job->is_troubled && run_rows(job, first, end) != WS_OK) job->is_troubled = true;
}

static bool is_table(const ws_tensor *x) { return ws_is(x, WS_F32, 2) || ws_is(x, WS_F16, 2) || ws_is(x, WS_BF16, 2); }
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
    b->tables = *next, b->table_rows = 0;
    for (; *next < b->tables + is->tables; b->table_rows += (*next)++->shape[0])
        WS_EXPECT(call, is_table(*next) && (*next)->shape[1] == b->tables->shape[1]);
    b->ids = is->grouping >= EACH ? (*next)++ : NULL, b->groups = is->grouping >= BY_ROW ? (*next)++ : NULL;
    b->weights = is->weighted ? (*next)++ : NULL, b->mask = is->masked ? (*next)++ : NULL;
    b->items = rows;
    if (!b->ids) {
        WS_EXPECT(call, b->table_rows == rows);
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

/* forms i32 [bags, 15], advice u8 [n], then for each bag its tables, ids?, groups?, weights?, mask? -> [rows, columns].
 * The inputs may be at any address. */
ws_status bags_kernel(ws_call *call) {
    const ws_tensor *forms = call->inputs, *next = forms + 2, *out = call->outputs;
    WS_EXPECT(call, call->input_count > 2 && ws_call_takes(call, call->input_count, 1, 0) && ws_is(out, WS_F32, 2));
    const int64_t count = forms->shape[0], rows = out->shape[0];
    WS_EXPECT(call, ws_is_matrix(forms, WS_I32, count, sizeof(form) / 4) && count < call->input_count &&
                        ws_is(forms + 1, WS_U8, 1));
    size_t total = 0, listed = set_aside(&total, (size_t)count * sizeof(bag));
    size_t members = set_aside(&total, (size_t)rows * 4), divisors = set_aside(&total, (size_t)rows * 4);
    WS_TRY(ws_buffer_reserve(call->scratch, total));
    bag *bags = in_scratch(call, listed);
    int64_t columns = 0, items = 0;
    for (bag *b = bags; b < bags + count; items += b->items, columns += b++->tables->shape[1]) {
        memcpy(&b->is, (const char *)forms->data + (size_t)(b - bags) * sizeof(form), sizeof(form));
        b->first_column = columns;
        WS_TRY(read_bag(call, b, &next));
        call->bytes_read += (double)b->items * (double)(b->tables->shape[1] * ws_element_bytes(b->tables));
    }
    WS_EXPECT(call, columns == out->shape[1] && next == call->inputs + call->input_count);

    int64_t blocks = items < SHARED_ITEMS ? 1 : greatest(items / ITEMS_PER_BLOCK, 2 * call->team->threads);
    bags_job job = {call,
                    bags,
                    count,
                    round_up(divide_up(rows, blocks), FEWEST_ROWS),
                    in_scratch(call, members),
                    in_scratch(call, divisors),
                    false};
    if (job.block_rows < rows) {
        ws_parallel(call->team, divide_up(rows, job.block_rows), run_block, &job);
        if (!job.is_troubled) return WS_OK;
    }
    return run_rows(&job, 0, rows);
}
