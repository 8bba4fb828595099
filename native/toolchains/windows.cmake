# Windows 8 or later on x86-64, with MinGW and binutils 2.38 or later. Debian's package is gcc-mingw-w64-x86-64-win32.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -s -Wl,--gc-sections")
set(CMAKE_SHARED_LINKER_FLAGS_INIT -static-libgcc)
