#define TABLE portable_32
#define BITS 32
#define VECTOR_BYTES 16
#define TARGET
#include "../kernels.h"
