/* Two processes under `gpupolicy run --limit 256MiB`. Each case is the owner of the memory, and
 * tells a child, forked before either has used the driver, what to do. */
#include <dirent.h>
#include <sys/resource.h>

#include "client.h"

static CUcontext start(CUdevice device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

typedef struct {
  pid_t pid;
  int in, out;
} other;

static void put(other to, const void *data, size_t size) { CHECK(write(to.out, data, size) == (ssize_t)size); }
static void get(other from, void *data, size_t size) { CHECK(read(from.in, data, size) == (ssize_t)size); }
static void tell(other to) { put(to, "", 1); }
static void await(other from) { get(from, &(char){0}, 1); }

static other spawn(void (*run)(other parent)) {
  int down[2], up[2];
  OK(pipe(down));
  OK(pipe(up));
  pid_t child = fork();
  close(child ? down[0] : down[1]);
  close(child ? up[1] : up[0]);
  if (child) return (other){child, up[0], down[1]};
  alarm(60);
  run((other){getppid(), down[0], up[1]});
  exit(0);
}

static void join(other child, int wanted) {
  int status;
  CHECK(waitpid(child.pid, &status, 0) == child.pid && status == wanted);
}

static CUdeviceptr filled(size_t size, int value) {
  CUdeviceptr ptr;
  OK(cuMemAlloc_v2(&ptr, size));
  memset((void *)ptr, value, size);
  return ptr;
}

static CUipcMemHandle handle_of(CUdeviceptr ptr) {
  CUipcMemHandle handle;
  OK(cuIpcGetMemHandle(&handle, ptr));
  return handle;
}

static void send_block(other to, CUdeviceptr ptr) { put(to, handle_of(ptr).bytes, sizeof(CUipcMemHandle)); }

static CUresult try_open(CUdeviceptr *ptr, CUipcMemHandle handle) {
  return cuIpcOpenMemHandle_v2(ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static CUipcMemHandle receive_handle(other from) {
  CUipcMemHandle handle;
  get(from, &handle, sizeof handle);
  return handle;
}

static CUdeviceptr receive_block(other from) {
  CUdeviceptr ptr;
  OK(try_open(&ptr, receive_handle(from)));
  return ptr;
}

static int descriptors(void) {
  int count = 0;
  DIR *table = opendir("/proc/self/fd");
  while (readdir(table)) count++;
  closedir(table);
  return count;
}

/* It starts inside a page, and takes several sizes of them. */
#define ODD (21 * MiB + 512)

static void read_write_and_close(other owner) {
  start(0);
  OK(cuMemFree_v2(filled(MiB, 0))); /* the fake opens a file for its first page */
  OK(gpupolicy_trim(0));
  uint64_t ranges = fakecuda_get("ranges", 0);
  int before = descriptors();
  CUipcMemHandle handle = receive_handle(owner);
  CUdeviceptr ptr, again, base;
  size_t size;
  OK(try_open(&ptr, handle));
  CHECK(descriptors() == before && totals(0).held == 0);
  CHECK(all_bytes(ptr, ODD, 1));
  OK(cuMemGetAddressRange_v2(&base, &size, ptr + 20 * MiB));
  CHECK(base == ptr && size == ODD);
  CHECK(cuMemFree_v2(ptr) == CUDA_ERROR_INVALID_VALUE && cuIpcCloseMemHandle(ptr + 512) == CUDA_ERROR_INVALID_VALUE);

  CUresult (*open_found)(CUdeviceptr *, CUipcMemHandle, unsigned);
  OK(cuGetProcAddress("cuIpcOpenMemHandle", (void **)&open_found, 12000, 0));
  OK(open_found(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  CHECK(again == ptr);
  OK(cuIpcCloseMemHandle(ptr));
  OK(cuMemsetD8Async(ptr, 2, ODD, NULL));
  OK(cuIpcCloseMemHandle(ptr));
  CHECK(cuIpcCloseMemHandle(ptr) == CUDA_ERROR_INVALID_VALUE);
  CHECK(fakecuda_get("illegal_accesses", 0) + fakecuda_get("pages", 0) == 0 && fakecuda_get("ranges", 0) == ranges);
}

CASE(both_have_the_same_bytes) {
  other child = spawn(read_write_and_close);
  start(0);
  CUdeviceptr before = filled(9 * MiB, 7), shared = filled(ODD, 1), after = filled(9 * MiB, 7);
  CHECK(shared % (2 * MiB) != 0);
  CHECK(memcmp(handle_of(shared).bytes, handle_of(shared + MiB).bytes, sizeof(CUipcMemHandle)) == 0);
  send_block(child, shared);
  join(child, 0);
  CHECK(all_bytes(shared, ODD, 2) && all_bytes(before, 9 * MiB, 7) && all_bytes(after, 9 * MiB, 7));
}

static void keep_until_told(other owner) {
  start(0);
  CUdeviceptr ptr = receive_block(owner);
  tell(owner);
  await(owner);
  CHECK(all_bytes(ptr, ODD, 1));
  OK(cuIpcCloseMemHandle(ptr));
  tell(owner);
  await(owner);
}

CASE(the_receiver_outlives_a_free) {
  other child = spawn(keep_until_told);
  start(0);
  CUdeviceptr shared = filled(ODD, 1), ptr;
  CUipcMemHandle handle = handle_of(shared);
  send_block(child, shared);
  await(child);
  OK(cuMemFree_v2(shared));
  CHECK(cuMemFree_v2(shared) == CUDA_ERROR_INVALID_VALUE && try_open(&ptr, handle) == CUDA_ERROR_INVALID_VALUE);
  OK(gpupolicy_trim(0));
  OK(cuMemFree_v2(filled(2 * ODD, 9)));
  CHECK(totals(0).live == ODD);
  tell(child);
  await(child);
  CHECK(totals(0).live == 0);
  CHECK(filled(ODD, 3) == shared && try_open(&ptr, handle) == CUDA_ERROR_INVALID_VALUE);
  tell(child);
  join(child, 0);
}

CASE(a_killed_receiver_gives_the_block_back) {
  other child = spawn(keep_until_told);
  start(0);
  CUdeviceptr shared = filled(ODD, 1);
  send_block(child, shared);
  await(child);
  OK(cuMemFree_v2(shared));
  OK(kill(child.pid, SIGKILL));
  for (int waits = 0; totals(0).live; usleep(10000)) CHECK(waits++ < 3000);
  join(child, SIGKILL);
}

static void send_two_and_end(other receiver) {
  start(0);
  send_block(receiver, filled(ODD, 1));
  send_block(receiver, filled(MiB, 1));
  await(receiver);
}

CASE(the_receiver_outlives_the_sender) {
  other child = spawn(send_two_and_end);
  start(0);
  CUdeviceptr ptr = receive_block(child), late;
  CUipcMemHandle unopened = receive_handle(child);
  tell(child);
  join(child, 0);
  CHECK(all_bytes(ptr, ODD, 1) && try_open(&late, unopened) != CUDA_SUCCESS);
  OK(cuIpcCloseMemHandle(ptr));
  CHECK(try_open(&late, unopened) == CUDA_ERROR_INVALID_VALUE);
}

static void open_and_write(other owner) {
  start(0);
  CUdeviceptr ptr = receive_block(owner);
  CHECK(all_bytes(ptr, ODD, 1));
  memset((void *)ptr, 2, ODD);
}

CASE(the_rest_still_leaves_and_returns) {
  other child = spawn(open_and_write);
  start(0);
  CUdeviceptr shared = filled(ODD, 1), rest = filled(64 * MiB, 5);
  CUipcMemHandle handle = handle_of(shared);
  OK(gpupolicy_pause());
  CHECK(totals(0).held == 22 * MiB);
  put(child, &handle, sizeof handle);
  join(child, 0);
  OK(gpupolicy_resume());
  CHECK(totals(0).held > 64 * MiB && all_bytes(shared, ODD, 2) && all_bytes(rest, 64 * MiB, 5));
}

CASE(a_block_on_the_host_comes_back_to_be_shared) {
  other child = spawn(open_and_write);
  start(0);
  CUdeviceptr shared = filled(ODD, 1);
  OK(gpupolicy_pause());
  CHECK(totals(0).held == 0);
  send_block(child, shared);
  join(child, 0);
  CHECK(all_bytes(shared, ODD, 2));
}

static void allow_few_files(void) { OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){24, 24})); }

enum { MANY = 60 };

static void open_many(other owner) {
  CUdeviceptr blocks[MANY];
  start(0);
  for (int i = 0; i < MANY; i++) blocks[i] = receive_block(owner);
  for (int i = 0; i < MANY; i++) CHECK(*(char *)blocks[i] == i);
  for (int i = 0; i < MANY; i++) OK(cuIpcCloseMemHandle(blocks[i]));
}

CASE(more_blocks_and_pages_than_open_files) {
  allow_few_files();
  other child = spawn(open_many);
  OK(gpupolicy_open(&(gpupolicy_options){.struct_size = sizeof(gpupolicy_options), .limit = "2GiB"}));
  start(0);
  for (int i = 0; i < MANY; i++) {
    CUdeviceptr ptr;
    OK(cuMemAlloc_v2(&ptr, i ? 512 : MANY * 16 * MiB));
    *(char *)ptr = i;
    send_block(child, ptr);
  }
  join(child, 0);
}

static void open_with_fewer_and_fewer_files_taken(other owner) {
  start(0);
  CUipcMemHandle handle = receive_handle(owner);
  CUdeviceptr ptr = filled(MiB, 0);
  int last = -1, failures = 0;
  allow_few_files();
  for (int fd; (fd = dup(0)) >= 0;) last = fd;
  for (; try_open(&ptr, handle) == CUDA_ERROR_MAP_FAILED; failures++) OK(close(last--));
  CHECK(failures >= 3 && all_bytes(ptr, ODD, 1));
  OK(cuIpcCloseMemHandle(ptr));
  tell(owner);
  await(owner);
}

CASE(a_full_table_of_files_is_an_error) {
  other child = spawn(open_with_fewer_and_fewer_files_taken);
  start(0);
  CUdeviceptr shared = filled(ODD, 1);
  send_block(child, shared);
  await(child);
  OK(cuMemFree_v2(shared));
  CHECK(totals(0).live == 0);
  tell(child);
  join(child, 0);
}

CASE(a_failed_open_leaves_nothing) {
  const char *calls[] = {"cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess"};
  start(0);
  CUdeviceptr shared = filled(ODD, 1), ptr;
  CUipcMemHandle handle = handle_of(shared);
  uint64_t pages = fakecuda_get("pages", 0), ranges = fakecuda_get("ranges", 0);
  int files = descriptors();
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
    fakecuda_fail(calls[i], 2, 1, CUDA_ERROR_UNKNOWN);
    CHECK(try_open(&ptr, handle) == CUDA_ERROR_MAP_FAILED);
    CHECK(fakecuda_get("pages", 0) == pages && fakecuda_get("ranges", 0) == ranges);
  }
  OK(cuMemFree_v2(shared));
  for (int waits = 0; totals(0).live || descriptors() != files; usleep(10000)) CHECK(waits++ < 3000);
}

static void write_from_the_second_card(other owner) {
  start(1);
  CUdeviceptr ptr = receive_block(owner);
  OK(cuMemsetD8Async(ptr, 2, ODD, NULL));
  OK(cuCtxSynchronize());
}

CASE(another_card_opens_it) {
  setenv("FAKE_CUDA_DEVICES", "2", 1);
  other child = spawn(write_from_the_second_card);
  start(0);
  CUdeviceptr shared = filled(ODD, 1);
  send_block(child, shared);
  join(child, 0);
  CHECK(all_bytes(shared, ODD, 2));
}

CASE(a_page_cannot_pass_for_its_block) {
  CUmemHandle page;
  start(0);
  CHECK(cuMemRetainAllocationHandle(&page, (void *)filled(MiB, 1)) == CUDA_ERROR_INVALID_VALUE);
}

CASE(the_drivers_handles_go_to_the_driver) {
  CUcontext own;
  CUdeviceptr ptr;
  OK(cuInit(0));
  OK(cuCtxCreate_v2(&own, 0, 0));
  CUdeviceptr drivers = filled(MiB, 1);
  CHECK(try_open(&ptr, handle_of(drivers)) == CUDA_ERROR_INVALID_CONTEXT); /* as it refuses its own process's */
  CHECK(cuIpcCloseMemHandle(drivers) == CUDA_ERROR_INVALID_VALUE);
  CHECK(fakecuda_get("cuIpcOpenMemHandle_v2", 0) == 1 && fakecuda_get("cuIpcCloseMemHandle", 0) == 1);
}

CASE(a_driver_that_refuses_exportable_pages) {
  CUipcMemHandle handle;
  fakecuda_set("no_export", 1);
  start(0);
  CHECK(cuIpcGetMemHandle(&handle, filled(MiB, 1)) == CUDA_ERROR_MAP_FAILED && !stats_have("\"anchored_bytes\":1"));
}
