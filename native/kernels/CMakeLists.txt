# These move elements or follow ids, so they gain little from wider vectors and are compiled once.
set(GENERAL_SOURCES checks.c combining.c matmul.c ordering.c paging.c region.c sparse.c views.c walk.c
                    cross.c examples.c hashes.c numerals.c strings.c tables.c)
set(KERNEL_SOURCES apply.c attend.c bags.c linear.c product.c
                   attention.c dot.c float_product.c gather.c kv_tiles.c limits.c map.c quantize.c
                   quantized_product.c rope.c rows.c table.c
                   convolve.c delta_rule.c segment_attention.c)

# Compiles every kernel for one level, over simd/<header>.h, with the compiler flags that follow.
function(add_level level header)
  add_library(ws_${level} OBJECT ${KERNEL_SOURCES})
  target_link_libraries(ws_${level} PRIVATE ws_options)
  target_compile_definitions(ws_${level} PRIVATE WS_LEVEL=${level} WS_SIMD_HEADER="kernels/simd/${header}.h")
  target_compile_options(ws_${level} PRIVATE -fno-strict-aliasing ${ARGN})
  target_sources(ws_runtime PRIVATE $<TARGET_OBJECTS:ws_${level}>)
  set_property(GLOBAL APPEND PROPERTY WS_LEVEL_OBJECTS $<TARGET_OBJECTS:ws_${level}>)
endfunction()

target_sources(ws_runtime PRIVATE levels.c types.c grids.c ${GENERAL_SOURCES})
# Without the first, loops that compare floats are not vectorized. It changes no value. -O3 would vectorize the same
# loops, and copy the tail of each many times.
set_source_files_properties(apply.c PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;$<$<CONFIG:Release>:-O2>;-ftree-vectorize")
# Without this, GCC copies running sums from register to register at every step.
set_source_files_properties(quantized_product.c PROPERTIES COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-frename-registers>)
# Windows adds tables for unwinding and its own printf, which would take woodstar-run past 1.5 MB.
add_level(portable portable $<$<AND:$<BOOL:${MINGW}>,$<CONFIG:Release>>:-O2>)
if(WS_FUZZ)
  target_compile_definitions(ws_runtime PRIVATE WS_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  if(MINGW)
    # GCC does not align the stack for wide vectors on Windows.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
  add_level(avx2 avx2 -mavx2 -mfma -mf16c)
  if(WS_AVX512_OVER_SIMDE)
    target_compile_definitions(ws_runtime PRIVATE WS_AVX512_OVER_SIMDE)
    add_level(avx512 avx512 -mavx2 -mfma -mf16c -O1 -Wno-psabi -include ${PROJECT_SOURCE_DIR}/tests/runtime/simde.h)
  else()
    add_level(avx512 avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
  endif()
  set(KERNEL_SOURCES wide_product.c)
  add_level(wide avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_level(neon neon -march=armv8-a)
  add_level(dotprod neon -march=armv8.2-a+dotprod)
endif()
