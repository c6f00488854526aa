#define TABLE portable_64
#define BITS 64
#define VECTOR_BYTES 16
#define TARGET
#include "../kernels.h"
