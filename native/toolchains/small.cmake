# For static programs that ship alone: no symbols, no unused code, and no tables for backtraces.
string(APPEND CMAKE_C_FLAGS_INIT " -ffunction-sections -fdata-sections -fno-asynchronous-unwind-tables -fno-unwind-tables")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -s -Wl,--gc-sections")
