/* Remembers which file is mapped where, so that a fault in one can be reported by its name. */
#pragma once

#include "runtime/os.h"

/* Like ws_os_map_file. `ws_unmap_file` also frees what ws_os_map gave, and takes NULL. */
const char *ws_map_file(const char *path, ws_file file, size_t bytes, void **memory);
void ws_unmap_file(void *memory, size_t bytes);

/* For a mapping that is made elsewhere. False if there is no memory. Forget it before it is unmapped. */
bool ws_remember_mapping(const char *path, const void *memory, size_t bytes);
void ws_forget_mapping(const void *memory);
