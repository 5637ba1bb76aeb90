// Who holds the cards' memory: this process, and with FAKE_CUDA_SHARED all that name the same file.
//
// Each process writes what it holds in a slot of that file, and locks one byte to say that it lives.
// Nobody ever waits for such a lock, so a stopped process holds up no other.
#include "fake.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_SLOTS = 1 << 14 };

struct slot {
	pid_t pid;
	_Atomic uint64_t bytes[MOST_DEVICES]; // by the machine's numbers
};

// A slot is never used twice, so anyone may clear that of a dead process.
static struct board {
	_Atomic unsigned taken;
	struct slot slots[MOST_SLOTS];
} *board;

static int board_file;
static struct slot *mine;

_Noreturn static void cannot_share(void) {
	perror("fake libcuda: FAKE_CUDA_SHARED");
	abort();
}

static bool shared(void) {
	static bool looked;
	const char *path = looked ? NULL : getenv("FAKE_CUDA_SHARED");
	looked = true;
	if (path && *path) {
		board_file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
		if (board_file < 0 || ftruncate(board_file, sizeof *board) != 0) cannot_share();
		board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, board_file, 0);
		if (board == MAP_FAILED) cannot_share();
	}
	return board;
}

static struct flock lock_of(const struct slot *slot) {
	return (struct flock){.l_type = F_WRLCK, .l_start = slot - board->slots, .l_len = 1};
}

// The lock is the process's, not the descriptor's: a forked child does not keep its parent's memory taken.
static void take_slot(void) {
	unsigned index = board->taken++;
	if (index >= MOST_SLOTS) abort();
	mine = &board->slots[index];
	mine->pid = getpid();
	struct flock lock = lock_of(mine);
	if (fcntl(board_file, F_SETLK, &lock) != 0) cannot_share();
}

static uint64_t held_by_other(struct slot *slot, int card) {
	if (slot == mine || slot->bytes[card] == 0) return 0;
	struct flock lock = lock_of(slot);
	if (fcntl(board_file, F_GETLK, &lock) != 0) cannot_share();
	if (lock.l_type == F_UNLCK) slot->bytes[card] = 0;
	return slot->bytes[card];
}

static uint64_t held_here(int card) {
	for (CUdevice device = 0; check_device(device) == OK; device++)
		if (card_of(device) == card) return usage.device_bytes[device] + (usage.contexts ? settings.loaded : 0);
	return 0;
}

static uint64_t held_by_all(int card) {
	uint64_t bytes = held_here(card) + settings.outside;
	for (unsigned i = 0; shared() && i < board->taken; i++) bytes += held_by_other(&board->slots[i], card);
	return bytes;
}

static void hold(CUdevice device, uint64_t bytes) {
	usage.device_bytes[device] = bytes;
	if (!shared()) return;
	if (!mine) take_slot();
	mine->bytes[card_of(device)] = bytes;
}

uint64_t free_memory(CUdevice device) {
	uint64_t used = held_by_all(card_of(device));
	return used < settings.memory ? settings.memory - used : 0;
}

void give_memory(CUdevice device, uint64_t size) { hold(device, usage.device_bytes[device] - size); }

// Of two processes that claim the same room at once, at least one sees the other's claim and steps back.
CUresult take_memory(CUdevice device, uint64_t size) {
	while (size <= free_memory(device)) {
		hold(device, usage.device_bytes[device] + size);
		if (size == 0 || held_by_all(card_of(device)) <= settings.memory) return OK;
		give_memory(device, size);
	}
	return OUT_OF_MEMORY;
}

// For the fake NVML: calls visit for each process with memory on a card, which is numbered as the machine does.
EXPORT void fakecuda_each_holder(int card, void (*visit)(void *state, unsigned pid, uint64_t bytes), void *state) {
	lock_and_read();
	uint64_t bytes = held_here(card);
	if (bytes > 0) visit(state, (unsigned)getpid(), bytes);
	for (unsigned i = 0; shared() && i < board->taken; i++)
		if ((bytes = held_by_other(&board->slots[i], card)) > 0) visit(state, (unsigned)board->slots[i].pid, bytes);
	pthread_mutex_unlock(&big_lock);
}
