// Every form of new and delete, with memory and without. It is also built as a library, to be loaded as Python would.
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <new>

static int handler_calls;

static void give_up_at_the_second_call() {
    if (++handler_calls % 2 == 0) std::set_new_handler(nullptr);
}

template <typename Attempt> static bool throws_after_the_handler(Attempt attempt) {
    int before = handler_calls;
    std::set_new_handler(give_up_at_the_second_call);
    try {
        attempt();
    } catch (const std::bad_alloc &) {
        return handler_calls == before + 2;
    }
    return false;
}

static void *aligned(void *block) {
    if (!block || reinterpret_cast<std::uintptr_t>(block) % 512) std::abort();
    return block;
}

// The line of the first failure, or 0.
extern "C" int check_operators() {
    constexpr std::align_val_t wide{512};
    for (std::size_t bytes : {0, 1, 100, 5000, 300000}) {
        operator delete(operator new(bytes));
        operator delete[](operator new[](bytes));
        operator delete(operator new(bytes), bytes);
        operator delete[](operator new[](bytes), bytes);
        operator delete(operator new(bytes, std::nothrow), std::nothrow);
        operator delete[](operator new[](bytes, std::nothrow), std::nothrow);
        operator delete(aligned(operator new(bytes, wide)), wide);
        operator delete[](aligned(operator new[](bytes, wide)), wide);
        operator delete(aligned(operator new(bytes, wide)), bytes, wide);
        operator delete[](aligned(operator new[](bytes, wide)), bytes, wide);
        operator delete(aligned(operator new(bytes, wide, std::nothrow)), wide, std::nothrow);
        operator delete[](aligned(operator new[](bytes, wide, std::nothrow)), wide, std::nothrow);
    }
    for (std::size_t bytes : {SIZE_MAX, SIZE_MAX / 4}) {
        if (!throws_after_the_handler([=] { return operator new(bytes); })) return __LINE__;
        if (!throws_after_the_handler([=] { return operator new[](bytes); })) return __LINE__;
        if (!throws_after_the_handler([=] { return operator new(bytes, wide); })) return __LINE__;
        if (!throws_after_the_handler([=] { return operator new[](bytes, wide); })) return __LINE__;
        std::set_new_handler([] { throw std::bad_alloc(); });
        if (operator new(bytes, std::nothrow) || operator new[](bytes, std::nothrow)) return __LINE__;
        if (operator new(bytes, wide, std::nothrow) || operator new[](bytes, wide, std::nothrow)) return __LINE__;
    }
    return 0;
}

int main() { return check_operators(); }
