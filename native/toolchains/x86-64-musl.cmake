# Static programs for any x86-64 Linux. Debian's package is musl-dev.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-linux-musl-gcc)
include(${CMAKE_CURRENT_LIST_DIR}/small.cmake)
