# The encoders of block types. Only Python calls them, so they stay out of the C library.
add_library(ws_quantize STATIC dispatch.c)
target_link_libraries(ws_quantize PUBLIC ws_runtime)

function(add_encoder level)
  add_library(ws_round_${level} OBJECT encode.c)
  target_link_libraries(ws_round_${level} PRIVATE ws_options)
  target_compile_definitions(ws_round_${level} PRIVATE WS_ENCODER=ws_round_${level}
                                                        WS_SIMD_HEADER="kernels/simd/${level}.h")
  target_compile_options(ws_round_${level} PRIVATE -fno-strict-aliasing ${ARGN})
  target_sources(ws_quantize PRIVATE $<TARGET_OBJECTS:ws_round_${level}>)
endfunction()

add_encoder(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_encoder(avx2 -mavx2 -mfma -mf16c)
  add_encoder(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_encoder(neon -march=armv8-a)
endif()
