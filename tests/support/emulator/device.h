/* What translated PTX is written in. Every register holds 64 bits, whatever its type. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define BITS(type, x) (((union { u64 bits; type number; }){.bits = (x)}).number)
#define STORED(type, x) ({ union { u64 bits; type number; } both = {0}; both.number = (x); both.bits; })

int fesetround(int), fegetround(void);
void *calloc(u64, u64), free(void *), *memset(void *, int, u64);

typedef struct { u64 resume, id, registers[]; } Thread;
enum { ENDED = -1 };
static u8 shared[48 * 1024] __attribute__((aligned(16)));
static u64 block, block_size, carry;
static void **arguments;
static void entry(Thread *);

/* Each thread of a block runs in turn, up to its next barrier. */
static void run(u32 blocks, u32 threads, void **given, u64 registers) {
  u64 size = sizeof(Thread) + 8 * registers;
  u8 *all = calloc(threads, size);
  arguments = given, block_size = threads;
  for (block = 0; block < blocks; block++) {
    for (u32 id = 0; id < threads; id++) *(Thread *)(all + id * size) = (Thread){0, id};
    for (int is_running = 1; is_running;) {
      is_running = 0;
      for (u32 id = 0; id < threads; id++) {
        Thread *thread = (Thread *)(all + id * size);
        if (thread->resume != ENDED) entry(thread), is_running = 1;
      }
    }
  }
  free(all);
}
