/* Reads serialized tf.Examples, which are untrusted bytes. compiler/ir/features.py has their layout. */
#include <string.h>

#include "kernels/hashes.h"
#include "kernels/string_kernels.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5, MAX_FIELD_NUMBER = (1 << 29) - 1 };

/* A Feature's lists, by their field numbers. */
static const struct {
    ws_type type;
    const char *name;
    int unpacked;
} lists[] = {[1] = {WS_STRING, "bytes", DELIMITED}, {WS_F32, "floats", FIXED32}, {WS_I64, "integers", VARINT}};

/* What is left of a message. Readers of nested messages share `damaged`, and all stop once it is set. */
typedef struct {
    const char *at, *end;
    bool *damaged;
} reader;

typedef struct {
    uint64_t number;
    int wire_type;
    ws_span value;
} field;

static reader read_from(ws_span bytes, bool *damaged) {
    return (reader){bytes.bytes, bytes.bytes + bytes.length, damaged};
}
static bool has_more(const reader *in) { return in->at < in->end && !*in->damaged; }

static inline uint64_t read_varint(reader *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && in->at < in->end; shift += 7) {
        const uint8_t byte = (uint8_t)*in->at++;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
    *in->damaged = true;
    return 0;
}

static inline bool next_field(reader *in, field *out) {
    if (!has_more(in)) return false;
    const uint64_t tag = read_varint(in);
    const int type = tag & 7;
    uint64_t size = type == DELIMITED ? read_varint(in) : type == FIXED64 ? 8 : 4;
    if (type == VARINT) {
        reader ahead = *in;
        read_varint(&ahead);
        size = (uint64_t)(ahead.at - in->at);
    }
    const bool known = (type <= DELIMITED || type == FIXED32) && tag >> 3 && tag >> 3 <= MAX_FIELD_NUMBER;
    if (!known || size > (uint64_t)(in->end - in->at)) *in->damaged = true;
    if (*in->damaged) return false;
    *out = (field){tag >> 3, type, {in->at, size}};
    in->at += size;
    return true;
}

/* The next field with this number, which must be a message or bytes. */
static inline bool next_part(reader *in, uint64_t number, ws_span *out) {
    for (field next; next_field(in, &next);)
        if (next.number == number) {
            *out = next.value;
            return !(*in->damaged = next.wire_type != DELIMITED);
        }
    return false;
}

static void find_in_entry(const ws_call *call, const ws_table *names, int64_t row, reader entry) {
    ws_span parts[2] = {{entry.at, 0}, {entry.at, 0}}; /* the name and the value */
    for (field next; next_field(&entry, &next);)
        if (next.number <= 2) parts[next.number - 1] = next.value, *entry.damaged = next.wire_type != DELIMITED;
    const int64_t name = ws_table_find(names, parts[0]);
    if (name >= 0 && (parts[1].length || name >= call->parameters[1].size))
        ((ws_string *)call->outputs->data)[name * call->inputs->shape[0] + row] =
            ws_text_piece(call->text, parts[1].bytes, parts[1].length);
}

/* examples [rows], slots, text, ends; field, dense -> found [names, rows] */
ws_status ws_find_features_kernel(ws_call *call) {
    ws_table names;
    WS_EXPECT(call, ws_call_takes(call, 4, 1, 2) && ws_is(call->inputs, WS_STRING, 1));
    WS_TRY(ws_table_open(call, call->inputs + 1, call->inputs + 2, 2, &names));
    const int64_t rows = call->inputs->shape[0];
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_STRING, names.count, rows));
    memset(call->outputs->data, 0, (size_t)(names.count * rows) * sizeof(ws_string));
    for (int64_t row = 0; row < rows; row++) {
        bool damaged = false;
        ws_span map, entry;
        reader example = read_from(ws_string_at(call, call->inputs, row), &damaged);
        while (next_part(&example, (uint64_t)call->parameters[0].size, &map))
            for (reader entries = read_from(map, &damaged); next_part(&entries, 1, &entry);)
                find_in_entry(call, &names, row, read_from(entry, &damaged));
        if (damaged) return ws_fail(WS_INVALID, "Example %lld is not a serialized tf.Example.", (long long)row);
    }
    return WS_OK;
}

/* One feature of each example, and where its values go: into bags, or else into a row of `room` places. */
typedef struct {
    const ws_call *call;
    const ws_string *features;
    int64_t rows, row;
    int list;
    char *out;
    ws_bags *bags;
    int64_t count, room;
} column;

static ws_status open_column(ws_call *call, column *out) {
    const ws_tensor *found = call->inputs;
    const int64_t name = call->parameters[0].size, list = call->parameters[1].size;
    WS_EXPECT(call, ws_is(found, WS_STRING, 2) && ws_is(found + 1, WS_U8, 1));
    WS_EXPECT(call, name >= 0 && name < found->shape[0] && list >= 1 && list <= 3);
    *out = (column){call, (ws_string *)found->data + name * found->shape[1], found->shape[1], .list = (int)list};
    return WS_OK;
}

static inline void add_value(column *c, const void *value, size_t bytes) {
    const int64_t place = c->bags ? ws_bags_add(c->bags, c->row) : c->count < c->room ? c->count : -1;
    if (place >= 0) memcpy(c->out + (size_t)place * bytes, value, bytes);
    c->count++;
}

static void add_string(column *c, ws_span text) {
    const ws_string element = ws_text_piece(c->call->text, text.bytes, text.length);
    add_value(c, &element, sizeof element);
}

/* A number that is not packed reads as a packed run of one. */
static void add_values(column *c, ws_span bytes, bool *damaged) {
    reader in = read_from(bytes, damaged);
    if (lists[c->list].type == WS_STRING)
        add_string(c, bytes);
    else if (lists[c->list].type == WS_I64)
        while (has_more(&in)) add_value(c, &(uint64_t){read_varint(&in)}, sizeof(uint64_t));
    else if (bytes.length % sizeof(float))
        *damaged = true;
    else
        for (; has_more(&in); in.at += sizeof(float)) add_value(c, in.at, sizeof(float));
}

#define REFUSE(c, format, ...)                                        \
    ws_fail(WS_INVALID, "The feature \"%s\" of example %lld " format, \
            ws_show(ws_bytes_of((c)->call->inputs + 1)).text, (long long)(c)->row, ##__VA_ARGS__)

/* With `steps` it is a list of Features, and the values are those. */
static ws_status read_feature(column *c, ws_span feature, bool steps) {
    bool damaged = false;
    reader in = read_from(feature, &damaged);
    field list, next;
    if (steps)
        for (ws_span step; next_part(&in, 1, &step);) add_string(c, step);
    else if (next_field(&in, &list)) {
        if (has_more(&in) || list.number > 3 || list.wire_type != DELIMITED) return REFUSE(c, "is damaged.");
        if ((int)list.number != c->list)
            return REFUSE(c, "holds %s, but the model needs %s.", lists[list.number].name, lists[c->list].name);
        for (in = read_from(list.value, &damaged); next_field(&in, &next);)
            if (next.number == 1 && (next.wire_type == DELIMITED || next.wire_type == lists[c->list].unpacked))
                add_values(c, next.value, &damaged);
            else
                damaged = next.number == 1;
    }
    return damaged ? REFUSE(c, "is damaged.") : WS_OK;
}

static ws_status read_bags(column *c, bool steps) {
    for (c->row = 0; c->row < c->rows; c->row++)
        WS_TRY(read_feature(c, ws_text_read(c->call->text, c->features[c->row]), steps));
    return WS_OK;
}

/* found, name u8; row, list, steps -> bags, values */
ws_status ws_sparse_feature_kernel(ws_call *call) {
    column c;
    WS_EXPECT(call, ws_call_takes(call, 2, 3, 3));
    WS_TRY(open_column(call, &c));
    const bool steps = call->parameters[2].size;
    c.bags = &(ws_bags){0};
    WS_TRY(read_bags(&c, steps));
    WS_TRY(ws_bags_bind(call, c.bags, steps ? WS_STRING : lists[c.list].type));
    c.out = call->outputs[2].data;
    return read_bags(&c, steps);
}

/* found, name u8, perhaps a default [width]; row, list -> [rows, width] */
ws_status ws_dense_feature_kernel(ws_call *call) {
    const ws_tensor *out = call->outputs, *fallback = call->input_count == 3 ? call->inputs + 2 : NULL;
    column c;
    WS_EXPECT(call, ws_call_takes(call, fallback ? 3 : 2, 1, 2));
    WS_TRY(open_column(call, &c));
    WS_EXPECT(call, ws_is(out, lists[c.list].type, 2) && out->shape[0] == c.rows);
    WS_EXPECT(call, !fallback || ws_is_vector(fallback, out->type, out->shape[1]));
    const size_t row_bytes = ws_row_bytes(out->type, out->shape[1]);
    c.out = out->data, c.room = out->shape[1];
    for (; c.row < c.rows; c.row++, c.out += row_bytes) {
        const ws_span feature = ws_text_read(call->text, c.features[c.row]);
        if (!feature.length) {
            if (!fallback) return REFUSE(&c, "is missing, and has no default.");
            memcpy(c.out, fallback->data, row_bytes);
            continue;
        }
        c.count = 0;
        WS_TRY(read_feature(&c, feature, false));
        if (c.count != c.room)
            return REFUSE(&c, "has %lld values, but the model needs %lld.", (long long)c.count, (long long)c.room);
    }
    return WS_OK;
}
