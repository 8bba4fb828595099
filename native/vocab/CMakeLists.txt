add_library(ws_vocab STATIC added.c bpe.c encode.c forms.c image.c longest.c lookup.c memo.c merge.c precompiled.c
                            rewrite.c split.c stream.c unigram.c)
target_link_libraries(ws_vocab PUBLIC ws_errors)
