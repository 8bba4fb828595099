// Owning C++17 types over woodstar.h's vocabularies. That file says what each call does. A failure throws
// woodstar::Error. The names in `detail` are private, but not the members that other types inherit from there.
#ifndef WOODSTAR_HPP
#define WOODSTAR_HPP

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "woodstar.h"

namespace woodstar {

class Error : public std::runtime_error {
    ws_status status_;

  public:
    explicit Error(ws_status status) : std::runtime_error(ws_last_error()), status_(status) {}
    ws_status status() const noexcept { return status_; }
};

namespace detail {

inline void check(ws_status status) {
    if (status != WS_OK) throw Error(status);
}

// Left as it comes, so that pages which are never used cost nothing.
inline std::unique_ptr<char[]> memory(size_t size) { return std::unique_ptr<char[]>(new char[size]); }

inline std::optional<int32_t> id_or_none(int32_t id) { return id < 0 ? std::nullopt : std::optional(id); }

} // namespace detail

// Gives text an id at a time. Its vocabulary must outlive it, and what it returns lasts until its next call.
class VocabDecoder {
    std::unique_ptr<char[]> scratch_ = detail::memory(WS_VOCAB_DECODE_SCRATCH);
    ws_vocab_decoder *decoder_;

  public:
    explicit VocabDecoder(const ws_vocab *vocab, ws_vocab_decode_options options = {}) {
        options.size = sizeof options;
        detail::check(ws_vocab_decoder_start(vocab, &options, scratch_.get(), WS_VOCAB_DECODE_SCRATCH, &decoder_));
    }

    std::string_view push(int32_t id) {
        const char *text;
        size_t size;
        detail::check(ws_vocab_decoder_push(decoder_, id, &text, &size));
        return {text, size};
    }

    std::string_view finish() {
        const char *text;
        size_t size;
        ws_vocab_decoder_finish(decoder_, &text, &size);
        return {text, size};
    }
};

namespace detail {

// What can be done with a vocabulary, whether it is owned or borrowed from a slot.
template <typename Pointer> class VocabCalls {
  protected:
    Pointer vocab_;
    explicit VocabCalls(Pointer vocab) : vocab_(std::move(vocab)) {}

  public:
    const ws_vocab *get() const noexcept { return vocab_.get(); }
    size_t size() const noexcept { return ws_vocab_size(get()); }
    std::optional<int32_t> special_id(ws_role role) const { return id_or_none(ws_vocab_special_id(get(), role)); }

    std::optional<int32_t> find(std::string_view token) const {
        return id_or_none(ws_vocab_find(get(), token.data(), token.size()));
    }

    std::optional<std::string_view> token(int32_t id) const {
        size_t size;
        const char *bytes = ws_vocab_token(get(), id, &size);
        return bytes ? std::optional(std::string_view(bytes, size)) : std::nullopt;
    }

    // Each thread keeps one scratch. A text with a huge word gets a larger one for the call.
    std::vector<int32_t> encode(std::string_view text, bool add_special = false, bool parse_special = false) const {
        ws_vocab_encode_options options{};
        options.size = sizeof options;
        options.add_special = add_special;
        options.parse_special = parse_special;
        thread_local std::unique_ptr<char[]> usual = memory(WS_VOCAB_ENCODE_SCRATCH);
        std::unique_ptr<char[]> larger;
        std::vector<int32_t> ids(text.size() + 8);
        for (size_t count, room = WS_VOCAB_ENCODE_SCRATCH;;) {
            ws_status status = ws_vocab_encode(get(), text.data(), text.size(), &options,
                                               (larger ? larger : usual).get(), room, ids.data(), ids.size(), &count);
            if (status == WS_NO_MEMORY && room / 256 < text.size()) {
                larger = memory(room *= 4);
                continue;
            }
            if (status != WS_TOO_SMALL) check(status);
            ids.resize(count);
            if (status == WS_OK) return ids;
        }
    }

    VocabDecoder decoder(bool skip_special = false, bool continuation = false) const {
        ws_vocab_decode_options options{};
        options.skip_special = skip_special;
        options.continuation = continuation;
        return VocabDecoder(get(), options);
    }

    std::string decode(const std::vector<int32_t> &ids, bool skip_special = false) const {
        VocabDecoder stream = decoder(skip_special);
        std::string text;
        for (int32_t id : ids) text += stream.push(id);
        return text += stream.finish();
    }
};

struct Close {
    void operator()(ws_vocab *vocab) const noexcept { ws_vocab_close(vocab); }
    void operator()(ws_vocab_slot *slot) const noexcept { ws_vocab_slot_free(slot); }
};

struct Release {
    ws_vocab_slot *slot;
    void operator()(const ws_vocab *vocab) const noexcept { ws_vocab_release(slot, vocab); }
};

} // namespace detail

class Vocab : public detail::VocabCalls<std::unique_ptr<ws_vocab, detail::Close>> {
    friend class VocabSlot;

  public:
    explicit Vocab(const std::string &path, bool copy = false) : VocabCalls(nullptr) {
        ws_vocab_options options{};
        options.size = sizeof options;
        options.copy = copy;
        ws_vocab *opened;
        detail::check(ws_vocab_open(path.c_str(), &options, &opened));
        vocab_.reset(opened);
    }

    // As ws_vocab_open_memory: both blocks are the caller's, and outlive this.
    Vocab(const void *image, size_t size, void *storage, size_t storage_size) : VocabCalls(nullptr) {
        ws_vocab *opened;
        detail::check(ws_vocab_open_memory(image, size, storage, storage_size, &opened));
        vocab_.reset(opened);
    }

    void set_special_id(ws_role role, int32_t id) { detail::check(ws_vocab_set_special_id(vocab_.get(), role, id)); }
};

class VocabSlot {
    std::unique_ptr<ws_vocab_slot, detail::Close> slot_;

  public:
    // Keeps one vocabulary open for its own lifetime.
    class Lease : public detail::VocabCalls<std::unique_ptr<const ws_vocab, detail::Release>> {
        friend class VocabSlot;
        explicit Lease(ws_vocab_slot *slot) : VocabCalls({ws_vocab_acquire(slot), detail::Release{slot}}) {}
    };

    explicit VocabSlot(Vocab first) {
        ws_vocab_slot *made;
        detail::check(ws_vocab_slot_new(first.vocab_.get(), &made));
        (void)first.vocab_.release();
        slot_.reset(made);
    }

    Lease acquire() const { return Lease(slot_.get()); }

    // Waits for the old vocabulary's leases, so this thread must hold none.
    void swap(Vocab next) {
        detail::check(ws_vocab_swap(slot_.get(), next.vocab_.get()));
        (void)next.vocab_.release();
    }
};

} // namespace woodstar
#endif
