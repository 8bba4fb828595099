add_library(ws_errors STATIC error.c)
target_link_libraries(ws_errors PUBLIC ws_options)
if(WS_BARE_METAL)
  target_compile_definitions(ws_errors PRIVATE WS_BARE_METAL)
  return()
endif()

if(WIN32)
  add_library(ws_system STATIC files.c mappings.c os_windows.c)
else()
  add_library(ws_system STATIC files.c mappings.c os_linux.c)
endif()
target_link_libraries(ws_system PUBLIC ws_errors ${WS_SYSTEM_LIBRARIES})

add_library(ws_runtime STATIC budget.c buffer.c call.c checksum.c executor.c kv.c limits.c pager.c plan.c pool.c readers.c
                              sampler.c saved_prompt.c step.c text.c)
target_link_libraries(ws_runtime PUBLIC ws_system m)
# These only decide what runs. Their loops are too short to gain from being copied and vectorized.
set_source_files_properties(budget.c executor.c pager.c plan.c PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
