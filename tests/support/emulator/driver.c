/* The calls of the CUDA driver that refflow makes. A module's image is a shared library's path. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE = 200, INVALID_CONTEXT, NOT_FOUND = 500 };
enum { PAGE = 4096 };
static __thread void *context;
#define NEEDS_CONTEXT if (!context) return INVALID_CONTEXT

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *version) { *version = 13000; return OK; }
int cuDeviceGetCount(int *count) { *count = 1; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal ? INVALID_VALUE : OK; }
int cuDevicePrimaryCtxRetain(void **primary, int device) { *primary = (void *)1; return OK; }
int cuCtxSetCurrent(void *chosen) { context = chosen; return OK; }
int cuDeviceGetDefaultMemPool(void **pool, int device) { *pool = (void *)2; return OK; }
int cuMemPoolSetAttribute(void *pool, int name, uint64_t *value) { return *value ? OK : INVALID_VALUE; }
int cuMemGetInfo(size_t *free, size_t *total) { *free = *total = 1ul << 33; return OK; }

int cuDeviceGetAttribute(int *value, int name, int device) {
  *value = name == 75 ? 9 : 0; /* the compute capability is 9.0 */
  return OK;
}

/* Memory starts as a pattern and ends at a page that faults, so that stray accesses show. */
int cuMemAllocAsync(char **address, size_t size, void *stream) {
  NEEDS_CONTEXT;
  if (size > 1ul << 33) return OUT_OF_MEMORY;
  size_t length = (size + sizeof length + PAGE - 1) / PAGE * PAGE;
  char *start = mmap(0, length + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return OUT_OF_MEMORY;
  memset(start, 0x7B, length);
  mprotect(start + length, PAGE, PROT_NONE);
  *(size_t *)start = length;
  *address = start + length - (size + 7) / 8 * 8;
  return OK;
}

int cuMemFreeAsync(uintptr_t address, void *stream) {
  NEEDS_CONTEXT;
  size_t *start = (size_t *)((address - sizeof(size_t)) / PAGE * PAGE);
  return munmap(start, *start + PAGE) ? INVALID_VALUE : OK;
}

int cuMemcpyHtoD(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return OK; }
int cuMemcpyDtoH(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return OK; }

int cuModuleLoadData(void **module, const char *image) {
  NEEDS_CONTEXT;
  return (*module = dlopen(image, RTLD_NOW)) ? OK : INVALID_IMAGE;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
  return (*function = dlsym(module, name)) ? OK : NOT_FOUND;
}

/* The driver promises no order, so the kernel is not listed first. */
static void helper(void) {}
int cuModuleEnumerateFunctions(void **functions, unsigned count, void *module) {
  void *all[] = {helper, *(void **)dlsym(module, "the_kernel")};
  memcpy(functions, all, (count < 2 ? count : 2) * sizeof *all);
  return OK;
}

int cuLaunchKernel(void (*launch)(unsigned, unsigned, void **), unsigned blocks, unsigned blocks_y,
                   unsigned blocks_z, unsigned threads, unsigned threads_y, unsigned threads_z,
                   unsigned shared, void *stream, void **arguments, void **extra) {
  NEEDS_CONTEXT;
  if (blocks - 1 >= 0x7FFFFFFF || threads - 1 >= 256 || extra) return INVALID_VALUE;
  if (blocks_y * blocks_z * threads_y * threads_z != 1) return INVALID_VALUE;
  launch(blocks, threads, arguments);
  return OK;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  if (found) *found = !*function;
  return OK;
}
