/* Copies between cards. With cuMemAlloc's memory any copy does, peer access or not. With mapped
 * memory the driver refuses all but the peer calls, so a refused copy is made again as one of those. */
#include <fnmatch.h>
#include <string.h>

#include "preload.h"

/* NULL unless the address is a card's. */
static CUcontext owner_of(CUdeviceptr address) {
  unsigned type = 0;
  int device = -1;
  if (cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != CUDA_SUCCESS ||
      type != CU_MEMORYTYPE_DEVICE ||
      cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address) != CUDA_SUCCESS) {
    return NULL;
  }
  return device >= 0 && device < MAX_DEVICES ? active_primary(device) : NULL;
}

static bool find_owners(CUdeviceptr to, CUcontext *to_owner, CUdeviceptr from, CUcontext *from_owner) {
  const core_table *core = core_if_loaded();
  return core && (core->owns(to) || core->owns(from)) && (*to_owner = owner_of(to)) && (*from_owner = owner_of(from)) &&
         *to_owner != *from_owner;
}

/* stream is NULL for a synchronous call. */
static CUresult copy_run(CUdeviceptr to, CUdeviceptr from, size_t size, const CUstream *stream) {
  CUcontext to_owner, from_owner;
  if (!find_owners(to, &to_owner, from, &from_owner)) return CUDA_ERROR_INVALID_VALUE;
  return GATED(stream ? DRIVER(cuMemcpyPeerAsync, to, to_owner, from, from_owner, size, *stream)
                      : DRIVER(cuMemcpyPeer, to, to_owner, from, from_owner, size));
}

static bool has_address(const copy_end *end) {
  return end->type == CU_MEMORYTYPE_DEVICE || end->type == CU_MEMORYTYPE_UNIFIED;
}

static CUresult copy_box(CUDA_MEMCPY3D box, const CUstream *stream) {
  if (!has_address(&box.to) || !has_address(&box.from) ||
      !find_owners(box.to.address, &box.to.context, box.from.address, &box.from.context)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  box.to.type = box.from.type = CU_MEMORYTYPE_DEVICE;
  return GATED(stream ? DRIVER(cuMemcpy3DPeerAsync, &box, *stream) : DRIVER(cuMemcpy3DPeer, &box));
}

static copy_end deepen(flat_copy_end end, size_t height) {
  return (copy_end){end.x, end.y, .type = end.type, .address = end.address, .pitch = end.pitch, .height = end.y + height};
}

static CUresult copy_rectangle(const CUDA_MEMCPY2D *flat, const CUstream *stream) {
  size_t height = flat->height;
  return copy_box((CUDA_MEMCPY3D){deepen(flat->from, height), deepen(flat->to, height), flat->width, height, 1}, stream);
}

/* A name from cuGetProcAddress does not tell which stream the null one is. The legacy
 * stream serves for both, since it is ordered with every thread's own. */
CUresult copy_between_cards(const char *name, const uint64_t *arguments) {
  if (inside_gate()) return CUDA_ERROR_INVALID_VALUE;
  bool flat = fnmatch("cuMemcpy2D*", name, 0) == 0, deep = fnmatch("cuMemcpy3D*", name, 0) == 0;
  CUstream given = (CUstream)arguments[flat || deep ? 1 : 3];
  const CUstream *stream = strstr(name, "Async") ? &given : NULL;
  /* A peer call would break a capture. */
  if (is_captured(stream ? given : NULL)) return CUDA_ERROR_INVALID_VALUE;
  if (!flat && !deep) return copy_run(arguments[0], arguments[1], arguments[2], stream);
  const void *shape = (const void *)arguments[0];
  if (!shape) return CUDA_ERROR_INVALID_VALUE;
  return flat ? copy_rectangle(shape, stream) : copy_box(*(const CUDA_MEMCPY3D *)shape, stream);
}
