// Swaps two vocabularies in turn, from two threads, while three others read:  swaps FIRST SECOND COUNT
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include <woodstar.hpp>

static void require(bool condition, const char *what) {
    if (condition) return;
    std::fprintf(stderr, "failed: %s\n", what);
    std::_Exit(1);
}

static void check_the_wrapper(const std::string &path) {
    woodstar::Vocab opened(path);
    woodstar::Vocab vocab = std::move(opened);
    int32_t hello = vocab.find(" hello").value();
    require(vocab.token(hello) == " hello" && !vocab.token(-1) && !vocab.find("no such"), "lookup");
    require(vocab.encode("<| end |> hello", false, true) == std::vector<int32_t>{0, hello}, "special tokens");
    require(vocab.decode({0, hello}, true) == " hello", "skipping special tokens");
    vocab.set_special_id(WS_ROLE_PAD, 5);
    require(vocab.special_id(WS_ROLE_PAD) == 5, "roles");
    std::string word(300000, 'l');
    require(vocab.decode(vocab.encode(word)) == word, "a word that outgrows the scratch");
    try {
        woodstar::Vocab("missing.vocab");
        require(false, "a missing file");
    } catch (const woodstar::Error &error) {
        require(error.status() == WS_UNREADABLE && std::string(error.what()).find("missing") < 20, "the error");
    }
}

// A swap cannot finish while its old vocabulary is leased, and readers must get the new one all the same.
static void check_that_readers_do_not_wait(const char *first, const char *second) {
    woodstar::VocabSlot slot{woodstar::Vocab(first)};
    std::atomic<bool> swapped{false};
    std::optional<woodstar::VocabSlot::Lease> old = slot.acquire();
    std::thread swapper([&] {
        slot.swap(woodstar::Vocab(second));
        swapped = true;
    });
    while (slot.acquire().get() == old->get()) std::this_thread::yield();
    require(old->decode(old->encode(" hello")) == " hello" && !swapped, "the old vocabulary stays open");
    old.reset();
    swapper.join();
}

int main(int count, char **arguments) {
    require(count == 4, "usage");
    check_the_wrapper(arguments[1]);
    check_that_readers_do_not_wait(arguments[1], arguments[2]);

    const std::string text = " hello to the rain";
    const woodstar::Vocab versions[] = {woodstar::Vocab(arguments[1]), woodstar::Vocab(arguments[2])};
    const std::vector<int32_t> ids[] = {versions[0].encode(text), versions[1].encode(text)};
    require(ids[0] != ids[1] && versions[0].size() != versions[1].size(), "the vocabularies differ");

    woodstar::VocabSlot slot{woodstar::Vocab(arguments[1])};
    std::atomic<long> reads{0}, swaps{0}; // relaxed, so that they hide no race from a sanitizer
    std::atomic<int> swappers{2};
    auto read = [&] {
        for (; swappers; std::this_thread::yield()) {
            auto vocab = slot.acquire();
            bool second = vocab.size() == versions[1].size();
            require(vocab.encode(text) == ids[second] && vocab.decode(ids[second]) == text, "a reader's ids");
            reads.fetch_add(1, std::memory_order_relaxed);
        }
    };
    auto swap = [&] {
        for (long turn = 0; turn < std::atol(arguments[3]) / 2; turn++) {
            slot.swap(woodstar::Vocab(arguments[1 + turn % 2], turn % 3 == 0));
            long done = swaps.fetch_add(1, std::memory_order_relaxed);
            while (reads.load(std::memory_order_relaxed) <= done) std::this_thread::yield();
        }
        swappers--;
    };
    std::thread threads[] = {std::thread(read), std::thread(read), std::thread(read), std::thread(swap),
                             std::thread(swap)};
    for (std::thread &thread : threads) thread.join();
    std::printf("%ld swaps, %ld reads\n", swaps.load(), reads.load());
}
