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
    uint32_t token_count, options, class_count;
    int32_t unknown;
    uint32_t token_homes, merge_homes;
} settings;

typedef struct {
    uint32_t kind, mode, offset, size; /* the last two are within the DATA section */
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
    if ((uintptr_t)image % 8) return ws_fail(WS_INVALID, "A vocabulary image must be aligned to 8 bytes in memory.");
    if (size < sizeof image->magic || memcmp(image, WS_VOCAB_MAGIC, sizeof image->magic))
        return ws_fail(WS_DAMAGED, "This is not a vocabulary image: it does not start with WSVOCAB.");
    if (size < sizeof *image)
        return ws_fail(WS_DAMAGED, "The vocabulary image is cut short, at %zu bytes. Copy it again.", size);
    if (image->version != WS_VOCAB_VERSION)
        return ws_fail(WS_DAMAGED,
                       "The vocabulary image has version %u, and this Woodstar reads version %d. "
                       "Upgrade Woodstar, or make the image again from its source.",
                       image->version, WS_VOCAB_VERSION);
    if (size != image->size)
        return ws_fail(WS_DAMAGED, "The vocabulary image is %s: it has %zu bytes, and should have %u. Copy it again.",
                       size < image->size ? "cut short" : "too long", size, image->size);
    size_t unsummed = offsetof(header, section_count);
    if (ws_image_hash((const uint8_t *)image + unsummed, size - unsummed) != image->checksum)
        return ws_fail(WS_DAMAGED, "The vocabulary image is damaged: its checksum is wrong. Copy it again.");
    return image->section_count <= (size - sizeof *image) / sizeof(section) ? WS_OK : damaged("list");
}

static ws_status read_settings(const header *image, ws_image *vocab) {
    const settings *found;
    READ_EXACTLY(found, 1, "CONF");
    *vocab = (ws_image){.token_count = found->token_count,
                        .options = found->options,
                        .class_count = found->class_count,
                        .unknown = found->unknown,
                        .token_homes = found->token_homes,
                        .merge_homes = found->merge_homes};
    bool sound = found->token_count < 1u << WS_VOCAB_ID_BITS && found->options <= WS_VOCAB_OPTIONS &&
                 found->class_count <= WS_TRAIT_CLASS + 1 && is_id_or_none(vocab, found->unknown);
    return sound ? WS_OK : damaged("CONF");
}

static ws_status read_ids(const header *image, const ws_image *vocab, const char *tag, ws_id_list *list) {
    READ_ARRAY(list->ids, list->count, tag);
    for (size_t i = 0; i < list->count; i++)
        if ((uint32_t)list->ids[i] >= vocab->token_count) return damaged(tag);
    return WS_OK;
}

static ws_status read_tokens(const header *image, ws_image *vocab) {
    READ_EXACTLY(vocab->keys.offsets, vocab->token_count + 1, "KOFF");
    READ_ARRAY(vocab->keys.all.bytes, vocab->keys.all.size, "KEYS");
    READ_EXACTLY(vocab->texts.offsets, vocab->token_count + 1, "TOFF");
    READ_ARRAY(vocab->texts.all.bytes, vocab->texts.all.size, "TEXT");
    READ_EXACTLY(vocab->flags, vocab->token_count, "FLAG");
    READ_ARRAY(vocab->token_slots.ids, vocab->token_slots.count, "FIND");
    READ_ARRAY(vocab->merge_slots, vocab->merge_slot_count, "PAIR");
    READ_EXACTLY(vocab->merge_results, vocab->merge_slot_count, "JOIN");
    READ_EXACTLY(vocab->byte_ids, 256, "BYTE");
    for (int byte = 0; byte < 256; byte++)
        if (!is_id_or_none(vocab, vocab->byte_ids[byte])) return damaged("BYTE");
    WS_TRY(read_ids(image, vocab, "PREF", &vocab->prefix));
    WS_TRY(read_ids(image, vocab, "SUFF", &vocab->suffix));
    return read_ids(image, vocab, "ENDS", &vocab->ends);
}

/* Whether every entry, under `mask`, is below `limit`. With no early exit, the loop vectorizes. */
static bool all_below(const uint16_t *entries, size_t count, uint16_t mask, size_t limit) {
    uint16_t largest = 0;
    for (size_t i = 0; i < count; i++) largest = (entries[i] & mask) > largest ? entries[i] & mask : largest;
    return largest < limit;
}

static ws_status read_point_map(const header *image, const char *tag, size_t low_byte_limit, ws_point_map *map) {
    enum { BLOCKS = WS_CODE_POINTS / WS_POINT_BLOCK };
    size_t count;
    READ_ARRAY(map->blocks, count, tag);
    if (count < BLOCKS) return damaged(tag);
    map->values = map->blocks + BLOCKS;
    bool sound = all_below(map->blocks, BLOCKS, 0xFFFF, (count - BLOCKS) / WS_POINT_BLOCK) &&
                 all_below(map->values, count - BLOCKS, 0xFF, low_byte_limit);
    return sound ? WS_OK : damaged(tag);
}

static ws_status read_nfc(const header *image, ws_image *vocab) {
    WS_TRY(read_point_map(image, "NFCT", 256, &vocab->nfc_traits));
    READ_ARRAY(vocab->decompositions, vocab->decomposition_count, "NFCD");
    READ_ARRAY(vocab->compositions, vocab->composition_count, "NFCC");
    for (size_t i = 0; i < vocab->decomposition_count; i++)
        for (int part = 0; part < 4; part++)
            if (vocab->decompositions[i].parts[part] >= WS_CODE_POINTS) return damaged("NFCD");
    return WS_OK;
}

static bool trie_is_sound(const ws_image *vocab, ws_bytes data) {
    const ws_trie_node *nodes = (const ws_trie_node *)data.bytes;
    size_t count = data.size / sizeof *nodes;
    for (size_t i = 0; i < count; i++)
        if (!is_id_or_none(vocab, nodes[i].id) || (uint64_t)nodes[i].first_child + nodes[i].children > count)
            return false;
    return count > 0 && nodes[0].children == 256;
}

static bool stage_is_sound(const ws_image *vocab, const ws_stage *stage) {
    switch (stage->kind) {
    case WS_STAGE_ADDED: return trie_is_sound(vocab, stage->data);
    case WS_STAGE_NFC: return true;
    case WS_STAGE_PREPEND: return stage->mode <= WS_PREPEND_IF_MISSING_AT_START;
    case WS_STAGE_REPLACE: return stage->mode > 0 && stage->mode <= stage->data.size;
    case WS_STAGE_SPLIT: {
        size_t moves = stage->data.size / sizeof(uint16_t), states = moves / (vocab->class_count + 1);
        return states >= 2 && all_below((const uint16_t *)stage->data.bytes, moves, 0xFFFF, 2 * states);
    }
    default: return false;
    }
}

static ws_status read_stages(const header *image, ws_image *vocab) {
    WS_TRY(read_point_map(image, "CHAR", vocab->class_count, &vocab->traits));
    READ_EXACTLY(vocab->byte_traits, 256, "CHRB");
    if (!all_below(vocab->byte_traits, 256, WS_TRAIT_CLASS, vocab->class_count)) return damaged("CHRB");

    const stored_stage *stored;
    ws_bytes data;
    READ_ARRAY(stored, vocab->stage_count, "STEP");
    READ_ARRAY(data.bytes, data.size, "DATA");
    if (vocab->stage_count > WS_VOCAB_MAX_STAGES) return damaged("STEP");
    for (size_t i = 0; i < vocab->stage_count; i++, stored++) {
        if (stored->offset % 4 || (uint64_t)stored->offset + stored->size > data.size) return damaged("STEP");
        vocab->stages[i] = (ws_stage){stored->kind, stored->mode, {data.bytes + stored->offset, stored->size}};
        if (!stage_is_sound(vocab, &vocab->stages[i])) return damaged("STEP");
        if (stored->kind == WS_STAGE_NFC) WS_TRY(read_nfc(image, vocab));
    }
    return WS_OK;
}

ws_status ws_image_open(const void *image, size_t size, ws_image *vocab) {
    WS_TRY(check_header(image, size));
    WS_TRY(read_settings(image, vocab));
    WS_TRY(read_tokens(image, vocab));
    return read_stages(image, vocab);
}
