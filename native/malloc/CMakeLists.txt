# The allocator uses nothing else in Woodstar, so this folder is also a project of its own.
cmake_minimum_required(VERSION 3.18...4.1)
project(woodstar_malloc LANGUAGES C)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(WS_PYTHON)
  set(destination woodstar/runtime)
else()
  set(destination lib)
endif()
# Kunpeng 920 has 128-byte lines in its last cache. Padding to them costs other Arm servers a few KB.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(line 128)
else()
  set(line 64)
endif()
set(WS_MALLOC_CACHE_LINE ${line} CACHE STRING "Bytes that keep two threads' data apart")
find_package(Threads REQUIRED)

function(add_allocator name variant)
  add_library(${name} SHARED api.c blocks.c cache.c classes.c glibc.c heap.c janitor.c lock.c new.c node.c os_linux.c
                             release.c segments.c shared.c slabs.c ${ARGN})
  # As one unit, so that the levels are inlined into each other.
  set_target_properties(${name} PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden UNITY_BUILD ON
                                           UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE VARIANT=${variant} CACHE_LINE=${WS_MALLOC_CACHE_LINE})
  # A compiler that knows malloc would turn calloc's own body into a call of calloc. std::bad_alloc passes through.
  target_compile_options(${name} PRIVATE -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free -fexceptions
                                         -Wall -Wextra -Wshadow $<$<BOOL:${WS_WERROR}>:-Werror>)
  # Blocks and threads outlive dlclose, and binding a symbol late could itself allocate.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete,-z,now,-z,defs)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS ${name} LIBRARY DESTINATION ${destination})
endfunction()

add_allocator(woodstar_malloc VARIANT_MT)
add_allocator(woodstar_malloc_st VARIANT_ST)
add_allocator(woodstar_malloc_debug VARIANT_DEBUG debug.c)
add_allocator(woodstar_malloc_profile VARIANT_PROFILE profile.c)
