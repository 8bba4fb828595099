add_library(ws_vocab STATIC added.c bpe.c encode.c image.c lookup.c nfc.c rewrite.c split.c stream.c)
target_link_libraries(ws_vocab PUBLIC ws_errors)
