add_library(ws_errors STATIC error.c)
target_link_libraries(ws_errors PUBLIC ws_options)
if(WS_BARE_METAL)
  target_compile_definitions(ws_errors PRIVATE WS_BARE_METAL)
  return()
endif()

add_library(ws_runtime STATIC buffer.c call.c executor.c kv.c limits.c os_linux.c plan.c pool.c sampler.c step.c text.c)
target_link_libraries(ws_runtime PUBLIC ws_errors Threads::Threads m)
