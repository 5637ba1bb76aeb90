/* Memory that the program has from the driver itself, which counts against the limit.
 *
 * An end is noted before the driver hears of it, since the driver may give the same
 * address or handle to another thread at once. */
#include "preload.h"

void note(core_event event) {
  const core_table *core = core_if_loaded();
  if (core) core->note(&event);
}

CUresult charge(CUdevice device, size_t size) {
  const core_table *core;
  gpupolicy_status status = core_load(&core);
  return to_result(status == GPUPOLICY_OK ? ACT(core, CORE_CHARGE, device, size) : status);
}

bool made_room(CUresult result, uintptr_t *search, CUdevice device, size_t size, bool for_work) {
  const core_table *core = core_if_loaded();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && core && core->make_room(search, device, size, for_work)) return true;
  if (*search) core->end_search(*search);
  return false;
}

/* A graph's upload or a kernel's code takes a few MiB, and a context several hundred. */
static const size_t guesses[] = {64 << 20, 1 << 30};

static size_t free_on_card(CUdevice device) {
  place here;
  size_t room, all;
  bool known = place_of(NULL, &here) && here.device == device && DRIVER(cuMemGetInfo_v2, &room, &all) == CUDA_SUCCESS;
  return known ? room : 0;
}

bool guessed_room(CUresult result, room_guess *guess) {
  if (guess->search && made_room(result, &guess->search, guess->device, 0, guess->for_work)) return true;
  while (result == CUDA_ERROR_OUT_OF_MEMORY && guess->tried < COUNT(guesses)) {
    guess->search = 0;
    size_t size = free_on_card(guess->device) + guesses[guess->tried++];
    if (made_room(result, &guess->search, guess->device, size, guess->for_work)) return true;
  }
  return false;
}

CUresult settle(CUresult result, core_event holding) {
  if (result == CUDA_SUCCESS) {
    note(holding);
  } else {
    ACT(core_if_loaded(), CORE_DISCHARGE, holding.device, holding.size);
  }
  return result;
}

CUresult cuMemCreate(CUmemHandle *handle, size_t size, const CUmemAllocationProp *kind, uint64_t flags) {
  int count = 0;
  CUdevice device = kind ? device_at(kind->location) : -1;
  if (!handle || !size || device < 0 || DRIVER(cuDeviceGetCount, &count) != CUDA_SUCCESS || device >= count) {
    return DRIVER(cuMemCreate, handle, size, kind, flags);
  }
  CUresult result = charge(device, size);
  if (result != CUDA_SUCCESS) return result;
  result = WITH_ROOM(device, size, DRIVER(cuMemCreate, handle, size, kind, flags));
  return settle(result, (core_event){CORE_CREATED, device, .size = size, .handle = result ? 0 : *handle});
}

CUresult cuMemRelease(CUmemHandle handle) {
  note((core_event){CORE_RELEASED, .handle = handle});
  return DRIVER(cuMemRelease, handle);
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemHandle handle, uint64_t flags) {
  CUresult result = DRIVER(cuMemMap, ptr, size, offset, handle, flags);
  if (result == CUDA_SUCCESS) note((core_event){CORE_MAPPED, .ptr = ptr, .size = size, .handle = handle});
  return result;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
  note((core_event){CORE_UNMAPPED, .ptr = ptr, .size = size});
  return DRIVER(cuMemUnmap, ptr, size);
}
