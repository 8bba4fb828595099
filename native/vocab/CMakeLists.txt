add_library(ws_vocab INTERFACE)
