// Pages as descriptors. One is the maker's file opened anew, with a lock on the page's part and its position at
// the page's start plus the card's number. The lock lasts until the descriptor is closed and unmapped everywhere.
#include "fake.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { POSIX_DESCRIPTOR = 1 };

static struct flock lock_over(uint64_t offset, uint64_t size, short kind) {
	return (struct flock){.l_type = kind, .l_start = (off_t)offset, .l_len = (off_t)size};
}

// Any export that covers the offset. Its kind is F_UNLCK if there is none.
static struct flock export_at(int file, uint64_t offset) {
	struct flock lock = lock_over(offset, 1, F_WRLCK);
	if (fcntl(file, F_GETLK, &lock) != 0) lock.l_type = F_UNLCK;
	return lock;
}

bool is_exported(const struct page *page) { return page->exportable && export_at(page->file, page->offset).l_type != F_UNLCK; }

API(cuMemExportToShareableHandle, int *descriptor, uint64_t handle, int kind, unsigned long long flags) {
	ENTER(cuMemExportToShareableHandle, NEEDS_INIT);
	struct page *page = page_of(handle);
	if (!page || !page->exportable || kind != POSIX_DESCRIPTOR || flags != 0) return INVALID_VALUE;
	char path[64];
	snprintf(path, sizeof path, "/proc/thread-self/fd/%d", page->file);
	int file = open(path, O_RDWR | O_CLOEXEC);
	if (file < 0) return OPERATING_SYSTEM;
	struct flock lock = lock_over(page->offset, page->size, F_RDLCK);
	if (fcntl(file, F_OFD_SETLK, &lock) != 0) abort();
	lseek(file, (off_t)page->offset + card_of(page->location.id), SEEK_SET);
	*descriptor = file;
	return OK;
}

API(cuMemImportFromShareableHandle, uint64_t *handle, void *descriptor, int kind) {
	ENTER(cuMemImportFromShareableHandle, NEEDS_INIT);
	int file = (int)(intptr_t)descriptor;
	off_t position = lseek(file, 0, SEEK_CUR);
	struct flock lock = export_at(file, (uint64_t)position);
	if (kind != POSIX_DESCRIPTOR || position < 0 || lock.l_type == F_UNLCK) return INVALID_VALUE;
	CUdevice device = 0;
	while (check_device(device) == OK && card_of(device) != position - lock.l_start) device++;
	TRY(check_device(device));
	if ((file = fcntl(file, F_DUPFD_CLOEXEC, 0)) < 0) return OPERATING_SYSTEM;
	*handle = add_page((struct page){.size = (uint64_t)lock.l_len, .offset = (uint64_t)lock.l_start,
		.location = {LOCATION_DEVICE, device}, .file = file, .imported = true});
	return OK;
}
