/* The quantized product once more, for Q8_0 alone, on the 512-bit vectors of a CPU that has no VNNI. The avx2 level
 * borrows it for many rows. A lane is a row and integer sums are exact, so a vector's width changes no bit. */
#define WITHOUT_VNNI
#include "kernels/blocks.h"

#undef WS_EACH_PANEL_TYPE
#define WS_EACH_PANEL_TYPE(X) X(WS_Q8_0)
#include "kernels/quantized_product.c"
