# harness.c stands in for these.
set(replaced ws_buffer_extend ws_buffer_free ws_buffer_reserve ws_executor_reserve ws_os_available_bytes ws_os_l2_bytes
             ws_os_map ws_os_resident_bytes)
list(TRANSFORM replaced PREPEND "LINKER:--wrap=")

add_library(fuzz_harness OBJECT harness.c ranking.c)
target_link_libraries(fuzz_harness PUBLIC ws_options woodstar_static)
target_link_options(fuzz_harness INTERFACE -fsanitize=fuzzer ${replaced})
foreach(target bundle request vocab_image)
  add_executable(fuzz_${target} ${target}.c)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_harness)
endforeach()
target_link_options(fuzz_bundle PRIVATE LINKER:--wrap=ws_plan_budget)

# With sanitizers, inlined and unrolled kernels would take minutes to compile. Their comparisons teach the fuzzer nothing.
target_compile_options(ws_portable PRIVATE -Dalways_inline=unused "-D_Pragma(text)=" -Wno-builtin-macro-redefined
                                           -fno-sanitize-coverage=trace-cmp)
set_source_files_properties(${PROJECT_SOURCE_DIR}/native/kernels/types.c TARGET_DIRECTORY ws_runtime
                            PROPERTIES COMPILE_DEFINITIONS always_inline=unused)
