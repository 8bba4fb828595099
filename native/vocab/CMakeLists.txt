add_library(ws_vocab STATIC added.c ascii_tables.c bpe.c encode.c forms.c image.c longest.c lookup.c lz4.c memo.c merge.c precompiled.c
                            rewrite.c split.c stream.c together.c unigram.c utf8_check.c utf8_write.c)
target_link_libraries(ws_vocab PUBLIC ws_errors)
# It runs once for each memo, and -O3 would unroll it to seven times the size.
set_source_files_properties(ascii_tables.c PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

add_library(ws_vocab_training STATIC train_merges.c train_words.c)
target_link_libraries(ws_vocab_training PUBLIC ws_vocab)
