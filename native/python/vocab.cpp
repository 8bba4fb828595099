#include "python/module.h"

void bind_vocab(nb::module_ &) {}
