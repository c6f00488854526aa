/* What the printed runner needs of the CPU: atomic counters, a pause, and the floating-point mode. */

#define INLINE static inline __attribute__((always_inline))

INLINE i64 load_atomic(i64 *place) { return __atomic_load_n(place, __ATOMIC_SEQ_CST); }

INLINE void add_atomic(i64 *place, i64 amount) { __atomic_fetch_add(place, amount, __ATOMIC_SEQ_CST); }

INLINE bool replace_atomic(i64 *place, i64 old, i64 new) {
    return __atomic_compare_exchange_n(place, &old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

#ifdef __x86_64__
/* All exceptions masked, round to nearest, subnormals flushed and read as 0 */
enum { KERNEL_MXCSR = 0x9FC0 };

INLINE i32 enter_float_mode(void) {
    i32 old = (i32)_mm_getcsr();
    _mm_setcsr(KERNEL_MXCSR);
    return old;
}

INLINE void leave_float_mode(i32 old) { _mm_setcsr((unsigned)old); }

INLINE void pause_briefly(void) { _mm_pause(); }

#else /* only x86 is slow on subnormals */
#include <fenv.h>

INLINE i32 enter_float_mode(void) {
    i32 old = fegetround();
    fesetround(FE_TONEAREST);
    return old;
}

INLINE void leave_float_mode(i32 old) { fesetround(old); }

INLINE void pause_briefly(void) {}
#endif
