cmake_minimum_required(VERSION 3.18...4.1)
project(woodstar LANGUAGES C)

option(WS_PYTHON "Build the Python extension module" ON)
option(WS_REPLAY "Build the program that runs the kernels' tests without Python" OFF)
option(WS_AVX512_OVER_SIMDE "Emulate the avx512 level on AVX2, to test it" OFF)
option(WS_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
if(CMAKE_SYSTEM_NAME STREQUAL "Generic")
  # With no operating system there is only the vocabulary library.
  set(WS_BARE_METAL ON)
else()
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  find_package(Threads REQUIRED)
endif()

add_library(ws_options INTERFACE)
target_include_directories(ws_options INTERFACE native)
# A compiler that contracts a*b+c at will would make a result depend on the tile that computed it.
target_compile_options(ws_options INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow
                                            $<$<BOOL:${WS_WERROR}>:-Werror>)

add_subdirectory(native/runtime)
if(NOT WS_BARE_METAL)
  add_subdirectory(native/kernels)
  add_subdirectory(native/malloc)
endif()
add_subdirectory(native/vocab)
add_subdirectory(native/api)
if(WS_PYTHON)
  enable_language(CXX)
  add_subdirectory(native/python)
endif()
if(WS_REPLAY)
  add_executable(replay tests/runtime/replay.c)
  target_link_libraries(replay PRIVATE ws_runtime)
endif()
