/* Causal attention over paged keys and values, without a full score matrix.
 *
 * A row is one query head of one token. A tile is the rows of a few neighbouring tokens that share a KV head, so
 * keys and values are read once for all of them. Positions are cut into segments at fixed absolute boundaries. Each
 * segment gives a row a partial result of its own, and these merge in order: so a row's bits are the same in any
 * tile, and whether its segments ran on one thread or on many. */
#include <float.h>

#include "kernels/kv_tiles.h"

enum { SEGMENT = 256, SCORES_STRIDE = SEGMENT + 16, TILE_ROWS = 24, FEW_ROWS_PER_THREAD = 64 };

/* A partial result is the weighted values, padded to a multiple of 32, and then this. */
typedef struct {
    _Alignas(CACHE_LINE) float largest; /* score; the weights are e^(score - largest) */
    float total;                        /* of the weights; 0 if the row sees nothing here */
} partial_tail;

typedef struct {
    const ws_sequence *sequence;
    int64_t token, position, count; /* the first token's place among the queries and in its sequence */
    int64_t first_segment, segments;
    int64_t first_share, first_partial; /* when segments are shared out: where this tile's begin, for one head */
} tile;

typedef struct {
    const float *q, *k, *v, *sinks;
    const int32_t *places; /* of the queries among the step's tokens, unless each token has one */
    int64_t query_count;
    float *out, scale;
    rotation rope;
    const ws_cache *cache;
    int64_t heads, group; /* KV heads, and query heads for each */
    int64_t key_stride, value_stride, partial_stride, most_rows;
    tile *tiles;
    int64_t tile_count, share_count, partial_count;
    int32_t *share_tiles; /* a share is one segment of one tile */
    float *partials;
    char *per_thread;
    size_t per_thread_bytes;
} attention_job;

/* One thread's memory, and the tile and head that it is working on. */
typedef struct {
    const attention_job *job;
    const tile *tile;
    int64_t head, rows;
    float *queries, *scores, *partials, *totals, *widened;
    const float **query_rows, **score_rows;
} worker;

static size_t lay_out(const attention_job *job, char *memory, worker *w) {
    size_t bytes = 0, row_floats = (size_t)job->most_rows * sizeof(float);
    size_t offsets[7], sizes[7] = {row_floats * (size_t)job->key_stride,
                                   row_floats * SCORES_STRIDE,
                                   row_floats * (size_t)job->partial_stride,
                                   row_floats * (size_t)job->partial_stride,
                                   32 * sizeof(float) * (size_t)greatest(job->key_stride, WS_PAGE_POSITIONS),
                                   (size_t)job->most_rows * sizeof(float *),
                                   (size_t)job->most_rows * sizeof(float *)};
    for (int i = 0; i < 7; i++) offsets[i] = set_aside(&bytes, sizes[i]);
    if (!memory) return bytes;
    w->queries = (void *)(memory + offsets[0]), w->scores = (void *)(memory + offsets[1]);
    w->partials = (void *)(memory + offsets[2]), w->totals = (void *)(memory + offsets[3]);
    w->widened = (void *)(memory + offsets[4]);
    w->query_rows = (void *)(memory + offsets[5]), w->score_rows = (void *)(memory + offsets[6]);
    return bytes;
}

static worker begin(const attention_job *job, int64_t tile_index, int64_t head, int thread) {
    worker w = {.job = job, .tile = &job->tiles[tile_index], .head = head};
    w.rows = w.tile->count * job->group;
    lay_out(job, job->per_thread + (size_t)thread * job->per_thread_bytes, &w);
    return w;
}

static int64_t first_seen(const ws_cache *cache, int64_t position) {
    return cache->shape.window ? greatest(0, position - cache->shape.window + 1) : 0;
}

static uint8_t *head_at(const worker *w, int64_t position) {
    return ws_sequence_head(w->tile->sequence, w->job->cache, position / WS_PAGE_POSITIONS, w->head);
}

/* A row's index among the step's [token][query head]. */
static int64_t row_in_step(const worker *w, int64_t row) {
    const attention_job *job = w->job;
    return ((w->tile->token + row / job->group) * job->heads + w->head) * job->group + row % job->group;
}

static partial_tail *tail_of(const attention_job *job, float *partial) { return (void *)(partial + job->value_stride); }

static void store_chunk(void *argument, int64_t chunk, int thread) {
    const attention_job *job = argument;
    worker w = begin(job, chunk % job->tile_count, chunk / job->tile_count, thread);
    int64_t key_width = job->cache->shape.key_width, value_width = job->cache->shape.value_width;
    float *key = w.queries, *value = w.partials;
    for (int64_t i = key_width; i < job->key_stride; i++) key[i] = 0;
    for (int64_t i = value_width; i < job->value_stride; i++) value[i] = 0;
    for (int64_t i = 0; i < w.tile->count; i++) {
        int64_t token = w.tile->token + i, index = token * job->heads + w.head, position = w.tile->position + i;
        rotate_head(&job->rope, token, job->k + index * key_width, key_width, key);
        memcpy(value, job->v + index * value_width, (size_t)value_width * sizeof(float));
        store_position(job->cache, head_at(&w, position), position, key, value);
    }
}

static void load_queries(const worker *w) {
    const attention_job *job = w->job;
    for (int64_t row = 0, width = job->cache->shape.key_width; row < w->rows; row++) {
        float *query = w->queries + row * job->key_stride, scale = job->scale;
        rotate_head(&job->rope, w->tile->token + row / job->group, job->q + row_in_step(w, row) * width, width, query);
        for (int64_t i = 0; i < width; i++) query[i] *= scale;
        w->query_rows[row] = query;
        w->score_rows[row] = w->scores + row * SCORES_STRIDE;
    }
}

/* A head's rows are short and far apart, so the hardware does not foresee them. */
static void prefetch_rows(const worker *w, const float *tensor, int64_t width) {
    for (int64_t token = 0, floats = w->job->group * width; token < w->tile->count; token++) {
        const float *rows = tensor + row_in_step(w, token * w->job->group) * width;
        for (int64_t i = 0; i < floats; i += CACHE_LINE / sizeof(float)) prefetch((const uint8_t *)(rows + i));
    }
}

/* Multiplies by stored keys or values, from line `first_line` of their tiles on. */
static void multiply_stored(const worker *w, float_product product, bool are_keys, int64_t first_line) {
    if (product.type == WS_Q8_0) {
        widen_tiles(product.panel, divide_up(first_line + product.width, 32), are_keys, product.ahead, w->widened);
        product.type = WS_F32, product.panel = product.ahead = (const uint8_t *)w->widened;
    }
    product.panel += first_line * WS_PANEL_ROWS * ws_types[product.type].block_bytes;
    multiply_floats(&product);
}

/* Turns one row's scores into weights. It sees scores `from` to `to` - 1, of the tile's `first` to `end` - 1. */
static partial_tail weigh(float *scores, int64_t first, int64_t from, int64_t to, int64_t end) {
    if (from >= to) from = to = end;
    for (int64_t i = first; i < from; i++) scores[i] = -INFINITY;
    for (int64_t i = to; i < end; i++) scores[i] = -INFINITY;
    vf largest = vf_all(-FLT_MAX), total = {0};
    for (int64_t i = first; i < end; i += 2 * LANES)
        largest = vf_max(largest, vf_max(vf_load(scores + i), vf_load(scores + i + LANES)));
    largest = vf_largest(largest);
    for (int64_t i = first; i < end; i += LANES) {
        vf weights = vf_exp(vf_load(scores + i) - largest);
        vf_store(scores + i, weights);
        total += weights;
    }
    return (partial_tail){largest[0], vf_total(total)[0]};
}

static void attend_segment(const worker *w, int64_t segment, float *partials) {
    const attention_job *job = w->job;
    const ws_cache *cache = job->cache;
    const int64_t base = segment * SEGMENT, length = w->tile->position + w->tile->count;
    const int64_t from = greatest(base, first_seen(cache, w->tile->position)), to = least(base + SEGMENT, length);
    for (int64_t at = from / 32 * 32; at < to; at += 32) {
        const uint8_t *next =
            at + 32 < to ? keys_at(cache, head_at(w, at + 32), at + 32) : values_at(cache, head_at(w, from), 0);
        float_product scores = {cache->type,
                                keys_at(cache, head_at(w, at), at),
                                cache->shape.key_width,
                                w->query_rows,
                                w->rows,
                                0,
                                w->scores + (at - base),
                                SCORES_STRIDE,
                                false,
                                next};
        multiply_stored(w, scores, true, 0);
    }
    for (int64_t row = 0; row < w->rows; row++) {
        int64_t position = w->tile->position + row / job->group;
        *tail_of(job, partials + row * job->partial_stride) = weigh(
            w->scores + row * SCORES_STRIDE, from / 32 * 32 - base, greatest(from, first_seen(cache, position)) - base,
            least(to, position + 1) - base, round_up(to, 32) - base);
    }
    for (int64_t at = from, page_end; at < to; at = page_end) {
        page_end = least(to, round_up(at + 1, WS_PAGE_POSITIONS));
        uint8_t *head = head_at(w, at), *after = page_end == length ? head : head_at(w, page_end);
        if (page_end < to) after = values_at(cache, after, 0);
        for (int64_t i = 0; i < job->value_stride; i += 32) {
            const uint8_t *next = i + 32 < job->value_stride ? values_at(cache, head, i + 32) : after;
            float_product values = {
                cache->type,  values_at(cache, head, i), page_end - at, w->score_rows, w->rows, at - base,
                partials + i, job->partial_stride,       at > from,     next};
            multiply_stored(w, values, false, at % WS_PAGE_POSITIONS);
        }
    }
}

static void merge(const worker *w, float *partials, bool is_first) {
    const attention_job *job = w->job;
    for (int64_t row = 0; row < w->rows; row++) {
        float *sum = w->totals + row * job->partial_stride, *part = partials + row * job->partial_stride;
        partial_tail *so_far = tail_of(job, sum), *added = tail_of(job, part);
        if (is_first || so_far->total == 0) {
            memcpy(sum, part, (size_t)job->partial_stride * sizeof(float));
        } else if (added->total != 0) {
            float largest = added->largest > so_far->largest ? added->largest : so_far->largest;
            vf old_share = vf_exp(vf_all(so_far->largest - largest)),
               new_share = vf_exp(vf_all(added->largest - largest));
            for (int64_t i = 0; i < job->value_stride; i += LANES)
                vf_store(sum + i, vf_fma(vf_load(sum + i), old_share, vf_load(part + i) * new_share));
            *so_far = (partial_tail){largest, so_far->total * old_share[0] + added->total * new_share[0]};
        }
    }
}

static void write_rows(const worker *w) {
    const attention_job *job = w->job;
    for (int64_t row = 0, width = job->cache->shape.value_width; row < w->rows; row++) {
        float *sum = w->totals + row * job->partial_stride, *out = job->out + row_in_step(w, row) * width;
        partial_tail tail = *tail_of(job, sum);
        if (job->sinks) tail.total += expf(job->sinks[w->head * job->group + row % job->group] - tail.largest);
        float inverse = 1 / tail.total;
        for (int64_t i = 0; i < width; i++) out[i] = sum[i] * inverse;
    }
}

static float *shared_partials(const worker *w, int64_t nth_segment) {
    int64_t row = w->head * w->job->partial_count + w->tile->first_partial + nth_segment * w->rows;
    return w->job->partials + row * w->job->partial_stride;
}

static void share_chunk(void *argument, int64_t chunk, int thread) {
    const attention_job *job = argument;
    int64_t share = chunk % job->share_count;
    worker w = begin(job, job->share_tiles[share], chunk / job->share_count, thread);
    load_queries(&w);
    int64_t nth = share - w.tile->first_share;
    attend_segment(&w, w.tile->first_segment + nth, shared_partials(&w, nth));
}

/* Finishes one tile: from the partials that `share_chunk` left, or else by computing them. */
static void tile_chunk(void *argument, int64_t chunk, int thread) {
    const attention_job *job = argument;
    worker w = begin(job, chunk % job->tile_count, chunk / job->tile_count, thread);
    prefetch_rows(&w, job->q, job->cache->shape.key_width);
    prefetch_rows(&w, job->out, job->cache->shape.value_width);
    if (!job->partials) load_queries(&w);
    for (int64_t nth = 0; nth < w.tile->segments; nth++) {
        if (!job->partials) attend_segment(&w, w.tile->first_segment + nth, w.partials);
        merge(&w, job->partials ? shared_partials(&w, nth) : w.partials, nth == 0);
    }
    write_rows(&w);
}

static int64_t place_of(const attention_job *job, int64_t query) { return job->places ? job->places[query] : query; }

/* How many queries, from this one on, belong to neighbouring tokens before the place `end`. */
static int64_t tile_length(const attention_job *job, int64_t query, int64_t end) {
    int64_t place = place_of(job, query), count = 1;
    int64_t most = least(least(job->most_rows / job->group, job->query_count - query), end - place);
    while (count < most && place_of(job, query + count) == place + count) count++;
    return count;
}

/* Counts the tiles and their shares, and lists them if the job has memory for that. */
static void cut_tiles(ws_call *call, attention_job *job) {
    int64_t token = 0, query = 0, positions_read = 0, scores = 0;
    job->tile_count = job->share_count = job->partial_count = 0;
    for (const ws_piece *piece = call->pieces; piece < call->pieces + call->piece_count; token += piece++->count) {
        int64_t start = ws_sequence_length(piece->sequence);
        positions_read += start + piece->count - first_seen(job->cache, start);
        for (int64_t count; query < job->query_count && place_of(job, query) < token + piece->count; query += count) {
            count = tile_length(job, query, token + piece->count);
            int64_t position = start + place_of(job, query) - token, from = first_seen(job->cache, position);
            int64_t segments = divide_up(position + count, SEGMENT) - from / SEGMENT;
            if (job->tiles)
                job->tiles[job->tile_count] = (tile){piece->sequence, query,    position,         count,
                                                     from / SEGMENT,  segments, job->share_count, job->partial_count};
            for (int64_t i = 0; job->partials && i < segments; i++)
                job->share_tiles[job->share_count + i] = (int32_t)job->tile_count;
            job->tile_count++, job->share_count += segments, job->partial_count += segments * count * job->group;
            scores += count * (position + (count + 1) / 2 - from);
        }
    }
    const ws_cache *cache = job->cache;
    call->bytes_read = (double)(positions_read * job->heads) * (double)cache->head_bytes / WS_PAGE_POSITIONS;
    call->operations = 2.0 * (double)scores * (double)(job->heads * job->group) *
                       (double)(cache->shape.key_width + cache->shape.value_width);
}

static ws_status check_places(ws_call *call, const ws_tensor *places, int64_t tokens) {
    WS_EXPECT(call, ws_is(places, WS_I32, 1));
    const int32_t *place = places->data;
    for (int64_t i = 0; i < places->shape[0]; i++)
        WS_EXPECT(call, place[i] > (i ? place[i - 1] : -1) && place[i] < tokens);
    return WS_OK;
}

static ws_status read_call(ws_call *call, attention_job *job) {
    static const ws_tensor absent;
    WS_EXPECT(call, (ws_call_takes(call, 5, 1, 3) || ws_call_takes(call, 7, 1, 3)) && call->piece_count > 0);
    const ws_tensor *q = call->inputs, *k = q + 1, *v = q + 2;
    const ws_tensor *sinks = call->input_count == 7 ? q + 5 : &absent,
                    *places = call->input_count == 7 ? q + 6 : &absent;
    const ws_cache *cache = ws_sequence_cache(call->pieces->sequence, call->parameters[0].size);
    int64_t tokens = ws_step_tokens(call), query_heads = q->shape[1];
    if (places->data) {
        WS_EXPECT(call, !k->data);
        WS_TRY(check_places(call, places, tokens));
        tokens = places->shape[0];
    }
    WS_EXPECT(call, cache && cache->shape.heads && ws_is_heads(q, tokens, query_heads, cache->shape.key_width));
    WS_EXPECT(call, query_heads > 0 && query_heads % cache->shape.heads == 0);
    WS_EXPECT(call, !k->data || ws_is_heads(k, tokens, cache->shape.heads, cache->shape.key_width));
    WS_EXPECT(call, !k->data || ws_is_heads(v, tokens, cache->shape.heads, cache->shape.value_width));
    WS_EXPECT(call, !sinks->data || ws_is_vector(sinks, WS_F32, query_heads));
    WS_EXPECT(call, ws_is_heads(call->outputs, tokens, query_heads, cache->shape.value_width));
    *job = (attention_job){q->data,
                           k->data,
                           v->data,
                           sinks->data,
                           places->data,
                           tokens,
                           call->outputs->data,
                           (float)call->parameters[1].real,
                           .cache = cache,
                           .heads = cache->shape.heads,
                           .group = query_heads / cache->shape.heads};
    job->key_stride = round_up(cache->shape.key_width, 32);
    job->value_stride = round_up(cache->shape.value_width, 32);
    job->partial_stride = job->value_stride + (int64_t)(sizeof(partial_tail) / sizeof(float));
    job->most_rows = least(tokens, divide_up(TILE_ROWS, job->group)) * job->group;
    return read_rotation(call, q, &call->inputs[3], &call->inputs[4], call->parameters[2].size, &job->rope);
}

ws_status attention_kernel(ws_call *call) {
    attention_job job;
    WS_TRY(read_call(call, &job));
    if (!job.query_count) return WS_OK;
    cut_tiles(call, &job);
    /* A few tiles cannot keep the threads equally busy, so then each segment is a chunk of its own. */
    int threads = call->team->threads;
    bool shares = threads > 1 && job.share_count > job.tile_count &&
                  call->inputs->shape[0] * call->inputs->shape[1] <= FEW_ROWS_PER_THREAD * threads;
    job.per_thread_bytes = lay_out(&job, NULL, NULL);
    size_t total = 0, per_thread = set_aside(&total, job.per_thread_bytes * (size_t)threads);
    size_t tiles = set_aside(&total, (size_t)job.tile_count * sizeof(tile));
    size_t share_tiles = set_aside(&total, shares * (size_t)job.share_count * sizeof(int32_t));
    size_t partials = set_aside(&total, shares * (size_t)(job.heads * job.partial_count * job.partial_stride) * 4);
    WS_TRY(ws_buffer_reserve(call->scratch, total));
    job.per_thread = in_scratch(call, per_thread), job.tiles = in_scratch(call, tiles);
    if (shares) job.share_tiles = in_scratch(call, share_tiles), job.partials = in_scratch(call, partials);
    cut_tiles(call, &job);

    if (job.k) ws_parallel(call->team, job.heads * job.tile_count, store_chunk, &job);
    if (shares) ws_parallel(call->team, job.heads * job.share_count, share_chunk, &job);
    ws_parallel(call->team, job.heads * job.tile_count, tile_chunk, &job);
    return WS_OK;
}
