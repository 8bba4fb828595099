/* Opens an image: finds its sections, and checks all that the encoder and the decoder take on trust. */
#include "vocab/image.h"

#include <string.h>

typedef struct {
    char magic[8];
    uint32_t version, size;
    uint64_t checksum; /* of everything after it */
    uint32_t section_count, reserved;
} header;

typedef struct {
    char tag[4];
    uint32_t offset, size;
} section;

typedef struct {
    uint32_t token_count, options, class_count, model, longest_key, longest_word;
    double unknown_score;
} settings;

typedef struct {
    uint32_t offset, size; /* within the DATA section */
} extent;

enum { ASCII, MOVES, MAP, TABLE, TEXT, STAGE_PARTS };

typedef struct {
    uint32_t kind, mode;
    extent parts[STAGE_PARTS];
} stored_stage;

static ws_status damaged(const char *tag) {
    return ws_fail(WS_DAMAGED,
                   "The vocabulary image is damaged: its %.4s section is missing or inconsistent. "
                   "Make it again from its source.",
                   tag);
}

/* The section as an array, or NULL if there is no such section within the image. */
static const void *find_array(const header *image, const char *tag, size_t item_size, size_t *count) {
    const section *sections = (const section *)(image + 1);
    for (const section *s = sections; s < sections + image->section_count; s++) {
        if (memcmp(s->tag, tag, sizeof s->tag)) continue;
        if (s->offset % 8 || s->offset > image->size || s->size > image->size - s->offset || s->size % item_size) break;
        *count = s->size / item_size;
        return (const uint8_t *)image + s->offset;
    }
    return NULL;
}

/* Points `pointer` at a section, and sets `count` to the number of its items. */
#define READ_ARRAY(pointer, count, tag)                                                              \
    do {                                                                                             \
        if (!((pointer) = find_array(image, tag, sizeof *(pointer), &(count)))) return damaged(tag); \
    } while (0)

#define READ_EXACTLY(pointer, expected, tag)           \
    do {                                               \
        size_t count_;                                 \
        READ_ARRAY(pointer, count_, tag);              \
        if (count_ != (expected)) return damaged(tag); \
    } while (0)

static bool is_id_or_none(const ws_image *vocab, int32_t id) { return id >= -1 && id < (int32_t)vocab->token_count; }

static ws_status check_header(const header *image, size_t size) {
    if (size && (uintptr_t)image % 8)
        return ws_fail(WS_INVALID, "A vocabulary image must be aligned to 8 bytes in memory.");
    if (size < sizeof image->magic || memcmp(image, WS_VOCAB_MAGIC, sizeof image->magic))
        return ws_fail(WS_DAMAGED, "This is not a vocabulary image: it does not start with WSVOCAB.");
    if (size < sizeof *image)
        return ws_fail(WS_DAMAGED, "The vocabulary image is cut short, at %lu bytes. Copy it again.",
                       (unsigned long)size);
    if (image->version != WS_VOCAB_VERSION)
        return ws_fail(WS_STALE,
                       "The vocabulary image has version %lu, and this Woodstar reads version %d. "
                       "Upgrade Woodstar, or make the image again from its source.",
                       (unsigned long)image->version, WS_VOCAB_VERSION);
    if (size != image->size)
        return ws_fail(WS_DAMAGED, "The vocabulary image is %s: it has %lu bytes, and should have %lu. Copy it again.",
                       size < image->size ? "cut short" : "too long", (unsigned long)size, (unsigned long)image->size);
    size_t unsummed = offsetof(header, section_count);
    if (ws_image_hash((const uint8_t *)image + unsummed, size - unsummed) != image->checksum)
        return ws_fail(WS_DAMAGED, "The vocabulary image is damaged: its checksum is wrong. Copy it again.");
    return image->section_count <= (size - sizeof *image) / sizeof(section) ? WS_OK : damaged("list");
}

static ws_status read_settings(const header *image, ws_image *vocab) {
    const settings *found;
    READ_EXACTLY(found, 1, "CONF");
    *vocab = (ws_image){.checksum = image->checksum,
                        .token_count = found->token_count,
                        .options = found->options,
                        .class_count = found->class_count,
                        .model = found->model,
                        .longest_key = found->longest_key,
                        .longest_word = found->longest_word,
                        .unknown_score = found->unknown_score};
    bool sound = found->token_count && found->token_count < 1u << WS_VOCAB_ID_BITS &&
                 found->options <= WS_VOCAB_OPTIONS && found->class_count <= WS_TRAIT_CLASS + 1 &&
                 found->model <= WS_MODEL_WORDS && found->longest_key <= WS_VOCAB_MAX_TOKEN_BYTES;
    return sound ? WS_OK : damaged("CONF");
}

static ws_status read_ids(const header *image, const ws_image *vocab, const char *tag, ws_id_list *list) {
    READ_ARRAY(list->ids, list->count, tag);
    for (size_t i = 0; i < list->count; i++)
        if ((uint32_t)list->ids[i] >= vocab->token_count) return damaged(tag);
    return WS_OK;
}

static ws_status read_surrounding(const header *image, const ws_image *vocab, const char *tag, ws_surrounding *side) {
    ws_id_list list = {0};
    WS_TRY(read_ids(image, vocab, tag, &list));
    if (list.count > WS_VOCAB_MAX_SURROUNDING) return damaged(tag);
    for (side->count = 0; side->count < list.count; side->count++) side->ids[side->count] = list.ids[side->count];
    return WS_OK;
}

static ws_status read_special_ids(const header *image, ws_image *vocab) {
    const int32_t *roles;
    READ_EXACTLY(roles, WS_ROLES, "ROLE");
    for (int role = 0; role < WS_ROLES; role++)
        if (!is_id_or_none(vocab, vocab->special[role] = roles[role])) return damaged("ROLE");
    WS_TRY(read_surrounding(image, vocab, "PREF", &vocab->prefix));
    WS_TRY(read_surrounding(image, vocab, "SUFF", &vocab->suffix));
    return read_ids(image, vocab, "ENDS", &vocab->ends);
}

static ws_status read_pilots(const header *image, const char *tag, size_t slots, ws_perfect_hash *hash) {
    size_t buckets = 0;
    READ_ARRAY(hash->pilots, buckets, tag);
    hash->buckets = (uint32_t)buckets;
    hash->slots = (uint32_t)slots;
    return buckets && slots ? WS_OK : damaged(tag);
}

static ws_status read_tokens(const header *image, ws_image *vocab) {
    READ_EXACTLY(vocab->keys.offsets, vocab->token_count + 1, "KOFF");
    READ_ARRAY(vocab->keys.all.bytes, vocab->keys.all.size, "KEYS");
    READ_EXACTLY(vocab->texts.offsets, vocab->token_count + 1, "TOFF");
    READ_ARRAY(vocab->texts.all.bytes, vocab->texts.all.size, "TEXT");
    READ_EXACTLY(vocab->flags, vocab->token_count, "FLAG");
    READ_EXACTLY(vocab->byte_ids, 256, "BYTE");
    for (int byte = 0; byte < 256; byte++)
        if (!is_id_or_none(vocab, vocab->byte_ids[byte])) return damaged("BYTE");
    size_t slots = 0;
    READ_ARRAY(vocab->token_slots, slots, "FIND");
    return read_pilots(image, "FPIL", slots, &vocab->token_hash);
}

static ws_status read_model(const header *image, ws_image *vocab) {
    READ_ARRAY(vocab->continuation.bytes, vocab->continuation.size, "CONT");
    READ_ARRAY(vocab->ending.bytes, vocab->ending.size, "ENDW");
    if (vocab->continuation.size > WS_VOCAB_MAX_AFFIX_BYTES) return damaged("CONT");
    if (vocab->ending.size > WS_VOCAB_MAX_AFFIX_BYTES) return damaged("ENDW");
    if (vocab->model == WS_MODEL_UNIGRAM) READ_EXACTLY(vocab->scores, vocab->token_count, "SCOR");
    if (vocab->model != WS_MODEL_BPE) {
        READ_ARRAY(vocab->stems.bytes, vocab->stems.size, "STEM");
        return vocab->stems.size ? WS_OK : damaged("STEM");
    }
    READ_ARRAY(vocab->crossings.bytes, vocab->crossings.size, "CROS");
    if (vocab->crossings.size && vocab->crossings.size != 256 * 256 / 8) return damaged("CROS");
    size_t slots = 0;
    READ_ARRAY(vocab->merges, slots, "PAIR");
    return read_pilots(image, "PPIL", slots, &vocab->merge_hash);
}

/* Whether every entry, under `mask`, is below `limit`. With no early exit, the loop vectorizes. */
static bool all_below(const uint16_t *entries, size_t count, uint16_t mask, size_t limit) {
    uint16_t largest = 0;
    for (size_t i = 0; i < count; i++) largest = (entries[i] & mask) > largest ? entries[i] & mask : largest;
    return largest < limit;
}

static bool read_point_map(ws_bytes data, uint16_t mask, size_t limit, ws_point_map *map) {
    enum { BLOCKS = WS_CODE_POINTS / WS_POINT_BLOCK };
    size_t count = data.size / sizeof(uint16_t);
    if (count < BLOCKS) return false;
    map->blocks = (const uint16_t *)data.bytes;
    map->values = map->blocks + BLOCKS;
    return all_below(map->blocks, BLOCKS, 0xFFFF, (count - BLOCKS) / WS_POINT_BLOCK) &&
           all_below(map->values, count - BLOCKS, mask, limit);
}

static bool trie_is_sound(const ws_image *vocab, ws_bytes data) {
    const ws_trie_node *nodes = (const ws_trie_node *)data.bytes;
    size_t count = data.size / sizeof *nodes;
    for (size_t i = 0; i < count; i++)
        if (!is_id_or_none(vocab, nodes[i].id) || (uint64_t)nodes[i].first_child + nodes[i].children > count)
            return false;
    return count > 0 && nodes[0].children == 256;
}

/* A cut from the first state would make an empty span, and one that is stuck as well would make two for a byte. */
static bool read_moves(const ws_image *vocab, ws_bytes data, ws_stage *stage) {
    const ws_move *moves = stage->moves = (const ws_move *)data.bytes;
    size_t count = data.size / sizeof *moves, width = vocab->class_count + 1;
    for (size_t i = 0; i < count; i++)
        if (moves[i].row + width > count || moves[i].cuts > (i >= width && !(moves[i].flags & WS_MOVE_STUCK)))
            return false;
    stage->move_count = (uint32_t)count;
    return count >= 2 * width;
}

static bool read_stage(const ws_image *vocab, const ws_bytes *parts, ws_stage *stage) {
    if (stage->kind < WS_STAGE_ADDED && parts[ASCII].size != 128) return false;
    switch (stage->kind) {
    case WS_STAGE_PREPEND: return stage->mode <= WS_PREPEND_IF_MISSING_AT_START;
    case WS_STAGE_STRIP: return true;
    case WS_STAGE_MAP:
    case WS_STAGE_FORM:
        return stage->text.size >= 3 && read_point_map(parts[MAP], 0xFFFF, stage->text.size - 2, &stage->map);
    case WS_STAGE_PRECOMPILED:
        return stage->table.size >= 4 && (!parts[MOVES].size || read_moves(vocab, parts[MOVES], stage));
    case WS_STAGE_ADDED:
        return (stage->text.size == 1 || stage->text.size == 256) && trie_is_sound(vocab, stage->table);
    case WS_STAGE_REPLACE:
    case WS_STAGE_SPLIT: return read_moves(vocab, parts[MOVES], stage);
    default: return false;
    }
}

static ws_status read_stages(const header *image, ws_image *vocab) {
    ws_bytes data = {0};
    READ_ARRAY(data.bytes, data.size, "CHAR");
    if (!read_point_map(data, WS_TRAIT_CLASS, vocab->class_count, &vocab->traits)) return damaged("CHAR");
    READ_EXACTLY(vocab->byte_traits, 256, "CHRB");
    if (!all_below(vocab->byte_traits, 256, WS_TRAIT_CLASS, vocab->class_count)) return damaged("CHRB");

    const stored_stage *stored;
    READ_ARRAY(stored, vocab->stage_count, "STEP");
    READ_ARRAY(data.bytes, data.size, "DATA");
    if (vocab->stage_count > WS_VOCAB_MAX_STAGES) return damaged("STEP");
    for (ws_stage *stage = vocab->stages; stage < vocab->stages + vocab->stage_count; stage++, stored++) {
        ws_bytes parts[STAGE_PARTS];
        for (int i = 0; i < STAGE_PARTS; i++) {
            extent part = stored->parts[i];
            if (part.offset % 4 || (uint64_t)part.offset + part.size > data.size) return damaged("STEP");
            parts[i] = (ws_bytes){data.bytes + part.offset, part.size};
        }
        *stage = (ws_stage){stored->kind, stored->mode, parts[ASCII].bytes, .table = parts[TABLE], .text = parts[TEXT]};
        if (!read_stage(vocab, parts, stage)) return damaged("STEP");
    }
    return WS_OK;
}

ws_status ws_image_open(const void *image, size_t size, ws_image *vocab) {
    WS_TRY(check_header(image, size));
    WS_TRY(read_settings(image, vocab));
    WS_TRY(read_special_ids(image, vocab));
    WS_TRY(read_tokens(image, vocab));
    WS_TRY(read_model(image, vocab));
    return read_stages(image, vocab);
}

ws_status ws_image_set_special(ws_image *vocab, ws_role role, int32_t id) {
    if ((unsigned)role >= WS_ROLES) return ws_fail(WS_INVALID, "There is no special token of kind %d.", (int)role);
    if (!is_id_or_none(vocab, id))
        return ws_fail(WS_INVALID, "Token id %ld is out of range: this vocabulary has ids 0 to %ld.", (long)id,
                       (long)vocab->token_count - 1);
    vocab->special[role] = id;
    if (role == WS_ROLE_BOS) vocab->prefix = (ws_surrounding){{id}, id >= 0};
    if (role == WS_ROLE_EOS) vocab->suffix = (ws_surrounding){{id}, id >= 0};
    return WS_OK;
}
