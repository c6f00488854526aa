/* The types and primitives that the printed kernels use. fastmlp/engines/emit/c.py prints them. */
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* f32 is a float, f32x16 a vector of sixteen, and so on. */
#define VECTOR(name, lanes) typedef name name##x##lanes __attribute__((vector_size(lanes * sizeof(name))));
#define NUMBER(type, name) \
    typedef type name;     \
    VECTOR(name, 2) VECTOR(name, 4) VECTOR(name, 8) VECTOR(name, 16) VECTOR(name, 32)
NUMBER(float, f32)
NUMBER(double, f64)
NUMBER(int8_t, i8)
NUMBER(int16_t, i16)
NUMBER(int32_t, i32)
NUMBER(int64_t, i64)
NUMBER(uint8_t, u8)
NUMBER(uint16_t, u16)
NUMBER(uint32_t, u32)
NUMBER(uint64_t, u64)

#define UNUSED __attribute__((unused))
#define LANES_OF(x) (int)(sizeof(x) / sizeof((x)[0]))

/* These are macros, since a function would need a copy for each type and instruction set. */

/* The value at an address, which need not be aligned. */
#define AT(type, address) (((struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)
#define FIELD(record, address, name) (((record *)(address))->name)
#define FUNCTION(address, ...) ((int (*)(__VA_ARGS__))(address))

/* Hides where a pointer came from, or GCC would keep a running address for each row of a tile. */
#define PINNED(pointer) ({ __auto_type pinned = (pointer); __asm__("" : "+r"(pinned)); pinned; })

#define SPLAT(type, x) ((x) - (type){0}) /* x - 0 folds away; x + 0 would not */
#define CONVERT(type, x) __builtin_convertvector(x, type)
#define BITS_AS(type, x) ((type)(x))
#define SHUFFLE __builtin_shufflevector

/* Lane by lane. A mask's lanes are all ones or all zeros. */
#define CHOOSE(mask, if_true, if_false)                                                  \
    ((__typeof__(if_true))(((mask) & (__typeof__(mask))(if_true)) |                      \
                           (~(mask) & (__typeof__(mask))(if_false))))

/* SSE2 cannot compare 64-bit integers, and GCC 12 crashes when it tries to, on combined masks. */
#ifdef __x86_64__
#define NARROW_MASK(mask) ({ i64x2 opaque = (mask); __asm__("" : "+x"(opaque)); opaque; })
#else
#define NARROW_MASK(mask) (mask)
#endif

#define ANY(mask) ({                                                                     \
    __auto_type lanes_set = (mask);                                                      \
    bool found = false;                                                                  \
    for (int lane = 0; lane < LANES_OF(lanes_set); lane++) found |= lanes_set[lane] != 0; \
    found; })

#define SQRT(x) ({                                                                       \
    __auto_type roots = (x);                                                             \
    _Pragma("GCC unroll 16")                                                             \
    for (int lane = 0; lane < LANES_OF(roots); lane++) roots[lane] = sqrt(roots[lane]);  \
    roots; })

#define TO_BF16(x) ((u16x16)_mm512_cvtneps_pbh(x))
#define FUSED_BF16(x, factor, addend) _mm512_dpbf16_ps(addend, (__m512bh)(x), (__m512bh)(factor))
