# Static programs for any Arm64 Linux. Debian's packages are gcc-aarch64-linux-gnu and musl-dev:arm64.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-musl-gcc)
# libgcc's atomics ask glibc what the CPU has.
set(CMAKE_C_FLAGS_INIT -mno-outline-atomics)
include(${CMAKE_CURRENT_LIST_DIR}/small.cmake)
