// The methods of `_native.vocab.Image` that encode: one text, a batch on the pool, or a part of the way.
#include "python/vocab_image.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <string>

extern "C" {
#include "runtime/os.h"
#include "runtime/pool.h"
#include "vocab/lookup.h"
#include "vocab/utf8_write.h"
}

constexpr size_t KEPT_BYTES = 1 << 20, KEPT_IDS = 1 << 18;

void Workspace::Unmap::operator()(void *memory) const { ws_os_unmap(memory, size); }

// A memo must first repay its own making. The large one has huge pages, which a virtual machine may take milliseconds
// to supply.
void Workspace::fit_memo(size_t text_size) {
    bytes_seen += text_size;
    size_t size = bytes_seen > 16 << 20 ? 4 << 20 : bytes_seen > 8 << 10 ? 1 << 20 : 0;
    if (size == memo.get_deleter().size) return;
    memo = {ws_os_map(size), Unmap{size}};
    if (memo) std::memset(memo.get(), 0, size); // a page that was read first would fault twice
}

ws_status Workspace::encode(const ws_image &vocab, ws_encode_request request, bool with_offsets,
                            void (*restart)(void *)) try {
    fit_memo(request.text.size);
    request.memo = memo.get();
    request.memo_size = memo.get_deleter().size;
    scratch.grow(WS_VOCAB_ENCODE_SCRATCH);
    id_buffer.grow(std::min<size_t>(request.text.size, INT32_MAX) + 64);
    // A bound on the retries, since a vocabulary's replacements can multiply the text without end.
    const size_t most_scratch = (16 << 20) + 1024 * request.text.size;
    for (;;) {
        request.scratch = scratch.items.get();
        request.scratch_size = scratch.size;
        request.ids = id_buffer.items.get();
        request.capacity = id_buffer.size;
        if (with_offsets) span_buffer.grow(id_buffer.size), request.offsets = span_buffer.items.get();
        if (restart) restart(request.context);
        ws_status status = ws_encode(&vocab, &request, &count);
        if (status == WS_NO_MEMORY && scratch.size >= most_scratch)
            return ws_fail(WS_INVALID, "This vocabulary's normalizer makes the text many times longer.");
        if (status == WS_NO_MEMORY)
            scratch.grow(4 * scratch.size);
        else if (status == WS_OK && count > request.capacity)
            id_buffer.grow(count);
        else
            return status;
    }
} catch (const std::bad_alloc &) {
    return ws_fail(WS_NO_MEMORY, "There is not enough memory to encode a text of %zu bytes.", request.text.size);
}

ws_bytes Workspace::as_utf8(const nb::str &text) {
    Py_ssize_t length = PyUnicode_GetLength(text.ptr());
    if (length < 0) throw nb::python_error();
    if (PyUnicode_IS_ASCII(text.ptr())) return {PyUnicode_1BYTE_DATA(text.ptr()), size_t(length)};
    size_t width = PyUnicode_KIND(text.ptr());
    utf8.grow(ws_most_utf8_bytes(size_t(length), width));
    uint8_t *start = utf8.items.get(), *end = ws_write_utf8(PyUnicode_DATA(text.ptr()), size_t(length), width, start);
    if (!end) throw nb::type_error("The text has a lone surrogate.");
    return {start, size_t(end - start)};
}

void Workspace::shrink() {
    if (utf8.size > KEPT_BYTES) utf8 = {};
    if (scratch.size > WS_VOCAB_ENCODE_SCRATCH) scratch = {};
    if (id_buffer.size > KEPT_IDS) id_buffer = {}, span_buffer = {};
}

Lease::Lease(Image &owner) : image(owner) {
    if (image.idle.empty()) image.idle.push_back(std::make_unique<Workspace>());
    held = std::move(image.idle.back());
    image.idle.pop_back();
}

Lease::~Lease() {
    if (!held) return;
    held->shrink();
    image.idle.push_back(std::move(held));
}

namespace {

nb::object as_array(const int32_t *values, size_t count) {
    std::unique_ptr<int32_t[]> copy(new int32_t[count + 1]);
    std::copy_n(values, count, copy.get());
    nb::capsule owner(copy.get(), [](void *memory) noexcept { delete[] static_cast<int32_t *>(memory); });
    return nb::ndarray<nb::numpy, int32_t, nb::ndim<1>>(copy.release(), {count}, owner).cast();
}

ws_encode_request request_for(ws_bytes text, bool add_special, bool parse_special) {
    ws_encode_request request{};
    request.text = text;
    request.add_special = add_special;
    request.parse_special = parse_special;
    return request;
}

// A short text is done sooner than the GIL could change hands.
void encode_one(const Image &image, const Lease &space, ws_encode_request request) {
    if (request.text.size < 512) return check(space->encode(image.vocab, request));
    request.interrupted = Unlocked::a_handler_raised;
    check_without_gil([&] { return space->encode(image.vocab, request); });
}

Lease encode_str(Image &image, const nb::str &text, bool add_special, bool parse_special) {
    Lease space(image);
    encode_one(image, space, request_for(space->as_utf8(text), add_special, parse_special));
    return space;
}

nb::object encode_array(Image &image, const nb::str &text, bool add_special, bool parse_special) {
    Lease space = encode_str(image, text, add_special, parse_special);
    return as_array(space->ids(), space->count);
}

// Making an int takes longer than encoding its token, so long lists share theirs.
nb::object encode_list(Image &image, const nb::str &text, bool add_special, bool parse_special) {
    Lease space = encode_str(image, text, add_special, parse_special);
    if (space->count > 256) image.integers.resize(image.vocab.token_count);
    auto list = nb::steal(PyList_New(Py_ssize_t(space->count)));
    if (!list.is_valid()) throw nb::python_error();
    for (size_t i = 0; i < space->count; i++) {
        int32_t id = space->ids()[i];
        nb::object own, &integer = image.integers.empty() ? own : image.integers[size_t(id)];
        if (!integer.is_valid()) integer = nb::int_(id);
        PyList_SET_ITEM(list.ptr(), Py_ssize_t(i), integer.inc_ref().ptr());
    }
    return list;
}

nb::object encode_prompt(Image &image, nb::bytes text, bool parse_special, const std::vector<size_t> &literals) {
    ws_encode_request request = request_for(view(text), false, parse_special);
    request.literals = literals.data();
    request.literal_count = literals.size();
    Lease space(image);
    encode_one(image, space, request);
    return as_array(space->ids(), space->count);
}

nb::object encode_within(const Image &image, nb::bytes text, bool parse_special, size_t scratch_size) {
    std::vector<uint64_t> scratch(scratch_size / 8);
    std::vector<int32_t> ids;
    ws_encode_request request = request_for(view(text), false, parse_special);
    request.scratch = scratch.data();
    request.scratch_size = scratch_size;
    for (size_t count = 0, pass = 0; pass < 2; pass++, ids.resize(count)) {
        request.ids = ids.data();
        request.capacity = ids.size();
        check(ws_encode(&image.vocab, &request, &count));
    }
    return as_array(ids.data(), ids.size());
}

// Texts go to the threads in chunks of about CHUNK_BYTES, each with its own results.
struct Batch {
    static constexpr size_t CHUNK_BYTES = 32 << 10;
    struct Chunk {
        size_t first, end;
        std::vector<int32_t> ids, offsets;
        ws_status status = WS_OK;
        std::string failure;
    };
    const ws_image &vocab;
    bool add_special, parse_special, with_offsets;
    size_t max_length;
    std::vector<ws_bytes> texts = {};
    std::vector<int32_t> lengths = {};
    std::vector<Chunk> chunks = {};
    std::vector<Lease> spaces = {};
    std::atomic<bool> interrupted = false;
    static inline thread_local Batch *current;

    // Only the caller's thread runs handlers. The workers learn of it here.
    static bool is_interrupted() {
        Batch *batch = current;
        if (!batch->interrupted && Unlocked::a_handler_raised()) batch->interrupted = true;
        current = batch; // a handler may have encoded a batch of its own
        return batch->interrupted;
    }

    // From offsets in bytes to offsets in characters.
    static void append_offsets(ws_bytes text, const ws_vocab_span *spans, size_t count, std::vector<int32_t> &out) {
        size_t at = 0;
        int32_t characters = 0;
        for (size_t i = 0; i < count; i++) {
            for (uint32_t offset : {spans[i].start, spans[i].end}) {
                for (; at < offset; at++) characters += (text.bytes[at] & 0xC0) != 0x80;
                for (; at > offset; at--) characters -= (text.bytes[at - 1] & 0xC0) != 0x80;
                out.push_back(characters);
            }
        }
    }

    ws_status encode(size_t index, const Lease &space, Chunk &chunk) try {
        ws_encode_request request = request_for(texts[index], add_special, parse_special);
        request.interrupted = is_interrupted;
        WS_TRY(space->encode(vocab, request, with_offsets));
        size_t length = std::min(space->count, max_length), suffix = add_special ? vocab.suffix.count : 0;
        chunk.ids.insert(chunk.ids.end(), space->ids(), space->ids() + length - suffix);
        chunk.ids.insert(chunk.ids.end(), vocab.suffix.ids, vocab.suffix.ids + suffix);
        if (with_offsets) {
            append_offsets(texts[index], space->offsets(), length - suffix, chunk.offsets);
            chunk.offsets.resize(2 * chunk.ids.size());
        }
        lengths[index] = int32_t(length);
        return WS_OK;
    } catch (const std::bad_alloc &) {
        return ws_fail(WS_NO_MEMORY, "There is not enough memory for this batch.");
    }

    static void run_chunk(void *job, int64_t number, int thread) {
        Batch &batch = *(current = static_cast<Batch *>(job));
        Chunk &chunk = batch.chunks[size_t(number)];
        for (size_t index = chunk.first; index < chunk.end && chunk.status == WS_OK; index++) {
            chunk.status = batch.encode(index, batch.spaces[size_t(thread)], chunk);
            if (chunk.status != WS_OK) chunk.failure = "Text " + std::to_string(index) + ": " + ws_last_error();
        }
    }

    ws_status run() {
        ws_team team{};
        team.wanted = int(spaces.size());
        current = this, team.should_stop = is_interrupted;
        WS_TRY(ws_team_begin(&team));
        ws_parallel(&team, int64_t(chunks.size()), run_chunk, this);
        ws_team_end(&team);
        if (interrupted) return ws_fail(WS_INTERRUPTED, "Encoding was interrupted.");
        for (const Chunk &chunk : chunks)
            if (chunk.status != WS_OK) return ws_fail(chunk.status, "%s", chunk.failure.c_str());
        return WS_OK;
    }

    nb::object joined(std::vector<int32_t> Chunk::*values) {
        std::vector<int32_t> all;
        for (Chunk &chunk : chunks) all.insert(all.end(), (chunk.*values).begin(), (chunk.*values).end());
        return as_array(all.data(), all.size());
    }
};

nb::tuple encode_batch(Image &image, const std::vector<nb::bytes> &texts, bool add_special, bool parse_special,
                       bool with_offsets, size_t max_length, size_t threads) {
    if (add_special && max_length < image.vocab.suffix.count) throw nb::value_error();
    Batch batch{image.vocab, add_special, parse_special, with_offsets, max_length};
    batch.lengths.resize(texts.size());
    for (size_t index = 0, filled = Batch::CHUNK_BYTES; index < texts.size(); filled += texts[index++].size() + 16) {
        if (filled >= Batch::CHUNK_BYTES) batch.chunks.emplace_back().first = index, filled = 0;
        batch.chunks.back().end = index + 1;
        batch.texts.push_back(view(texts[index]));
    }
    do batch.spaces.emplace_back(image);
    while (batch.spaces.size() < std::min({threads, batch.chunks.size(), size_t(WS_MAX_THREADS)}));
    check_without_gil([&] { return batch.run(); });
    return nb::make_tuple(batch.joined(&Batch::Chunk::ids), batch.joined(&Batch::Chunk::offsets),
                          as_array(batch.lengths.data(), batch.lengths.size()));
}

ws_image first_stages(const Image &image, size_t count) {
    ws_image shorter = image.vocab;
    shorter.stage_count = std::min(count, shorter.stage_count);
    return shorter;
}

nb::list pieces(const Image &image, nb::bytes text, bool parse_special, size_t stages) {
    using Found = std::vector<std::string>;
    Found found;
    ws_encode_request request = request_for(view(text), false, parse_special);
    request.context = &found;
    request.on_piece = [](void *context, ws_bytes piece) {
        static_cast<Found *>(context)->emplace_back(piece.bytes, piece.bytes + piece.size);
        return WS_OK;
    };
    request.marks_pieces = true;
    Workspace space;
    check(space.encode(first_stages(image, stages), request, false,
                       [](void *all) { static_cast<Found *>(all)->clear(); }));
    nb::list result;
    auto next = found.begin();
    for (size_t i = 0; i < space.count; i++) {
        if (space.ids()[i] >= 0)
            result.append(space.ids()[i]);
        else
            result.append(nb::bytes(next->data(), next->size())), next++;
    }
    return result;
}

auto encode_word(Image &image, nb::bytes word) {
    using Merges = std::vector<std::array<uint32_t, 4>>;
    Merges merges;
    ws_image model = first_stages(image, 0);
    ws_encode_request request = request_for(view(word), false, false);
    Lease space(image);
    check(space->encode(model, request));
    std::vector<int32_t> ids(space->ids(), space->ids() + space->count);
    request.context = &merges;
    request.on_merge = [](void *all, const uint32_t *m) {
        static_cast<Merges *>(all)->push_back({m[0], m[1], m[2], m[3]});
    };
    check(space->encode(model, request, false, [](void *all) { static_cast<Merges *>(all)->clear(); }));
    return std::pair(ids, merges);
}

// The unknown token is left out: it may stand for its own key, but can be changed at run time.
std::vector<int32_t> whole_tokens(const Image &image) {
    ws_image model = first_stages(image, 0);
    std::vector<int32_t> whole;
    Workspace space;
    for (int32_t id = 0; id < int32_t(model.token_count); id++) {
        check(space.encode(model, request_for(ws_image_string(&model.keys, uint32_t(id)), false, false)));
        if (space.count == 1 && space.ids()[0] == id && id != model.special[WS_ROLE_UNK]) whole.push_back(id);
    }
    return whole;
}

nb::bytes stems(const Image &image, uint32_t size) {
    std::vector<uint8_t> filter(std::max(size, 1u));
    ws_mark_stems(&image.vocab, filter.data(), filter.size());
    return nb::bytes(filter.data(), filter.size());
}

} // namespace

void bind_text_encoding(nb::class_<Image> &image) {
    image.def("encode_list", encode_list)
        .def("encode_array", encode_array)
        .def("encode_prompt", encode_prompt)
        .def("encode_batch", encode_batch)
        .def("encode_within", encode_within)
        .def("pieces", pieces)
        .def("encode_word", encode_word)
        .def("whole_tokens", whole_tokens)
        .def("stems", stems);
}
