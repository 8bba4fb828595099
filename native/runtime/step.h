/* One step of a language model: the packed tokens of many sequences, through the plan's entry `step`. */
#pragma once

#include "runtime/executor.h"

/* Appends each piece's tokens to its sequence, and writes the rows of `logits`, f32 [rows asked for, outputs].
 * `packing` is working memory that the caller keeps between steps. After a failure no sequence has grown. */
ws_status ws_step(ws_executor *executor, const ws_entry *entry, ws_buffer *packing, const ws_piece *pieces,
                  int64_t piece_count, const ws_tensor *logits);
