cmake_minimum_required(VERSION 3.18...4.1)
project(woodstar LANGUAGES C)

option(WS_PYTHON "Build the Python extension module" ON)
option(WS_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(ws_options INTERFACE)
target_include_directories(ws_options INTERFACE native)
# A compiler that contracts a*b+c at will would make a result depend on the tile that computed it.
target_compile_options(ws_options INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow
                                            $<$<BOOL:${WS_WERROR}>:-Werror>)

add_subdirectory(native/runtime)
add_subdirectory(native/vocab)
if(WS_PYTHON)
  enable_language(CXX)
  add_subdirectory(native/python)
endif()
