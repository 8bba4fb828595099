add_library(ws_errors STATIC error.c)
target_link_libraries(ws_errors PUBLIC ws_options)
