// Streams. Work that can run at once runs inside the call that submits it; a
// stream has a thread only while its work is held up. Streams are recycled and
// never freed, so handles come back as on a real driver, and marks stay valid.
#include "fake.h"

#include <signal.h>

struct stream *all_streams;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static struct stream *new_stream(CUcontext context, bool blocking) {
	static uint64_t last_id;
	struct stream *stream = all_streams;
	while (stream && (stream->alive || stream->working)) stream = stream->next;
	if (!stream) {
		stream = zalloc(sizeof *stream);
		stream->next = all_streams;
		all_streams = stream;
	}
	*stream = (struct stream){
		.context = context, .id = ++last_id, .alive = true, .blocking = blocking,
		.queued = stream->queued, .done = stream->done, .next = stream->next,
	};
	return stream;
}

static struct stream *default_stream(CUcontext context, bool per_thread) {
	if (!per_thread && context->legacy) return context->legacy;
	for (struct stream *stream = all_streams; per_thread && stream; stream = stream->next)
		if (stream->alive && stream->context == context && stream->per_thread && pthread_equal(stream->thread, pthread_self()))
			return stream;
	struct stream *stream = new_stream(context, true);
	stream->implicit = true;
	stream->per_thread = per_thread;
	stream->thread = pthread_self();
	if (!per_thread) context->legacy = stream;
	return stream;
}

CUresult find_stream(CUstream handle, struct stream **found) {
	if ((uintptr_t)handle <= 2) {
		CUcontext context = current_context();
		if (!context || !context->alive) return INVALID_CONTEXT;
		*found = default_stream(context, (uintptr_t)handle == 2);
		return OK;
	}
	for (*found = all_streams; *found; *found = (*found)->next)
		if (*found == handle && handle->alive) return OK;
	return INVALID_HANDLE;
}

struct mark mark_of(struct stream *stream) { return (struct mark){stream, stream->queued}; }

bool reached(struct mark mark) { return !mark.stream || mark.stream->done >= mark.count; }

void await(struct mark mark) {
	while (!reached(mark)) pthread_cond_wait(&progress, &big_lock);
}

static void run(struct stream *stream, const struct work *work) {
	CUcontext context = stream->context;
	await(work->after);
	if (work->run && context->fault == OK) {
		usage.illegal_accesses += work->doomed;
		CUresult result = work->doomed ? ILLEGAL_ADDRESS : work->run(context, work->args);
		if (result != OK) context->fault = family_of(context)->fault = result;
	}
	stream->done++;
}

static void *work_off(void *argument) {
	struct stream *stream = argument;
	pthread_mutex_lock(&big_lock);
	while (stream->first) {
		while (stream->held) pthread_cond_wait(&progress, &big_lock);
		struct work *work = stream->first;
		run(stream, work);
		stream->first = work->next;
		free(work);
		pthread_cond_broadcast(&progress);
	}
	stream->working = false;
	pthread_mutex_unlock(&big_lock);
	return NULL;
}

static void start_thread(struct stream *stream) {
	sigset_t all, before;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, work_off, stream) != 0) abort();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_detach(thread);
	stream->working = true;
}

static void append(struct stream *stream, struct work work) {
	stream->queued++;
	if (!stream->first && !stream->held && !work.blocks && reached(work.after)) {
		run(stream, &work);
		return;
	}
	struct work *copy = memcpy(zalloc(sizeof work), &work, sizeof work);
	if (stream->first) stream->last->next = copy;
	else stream->first = copy;
	stream->last = copy;
	if (!stream->working) start_thread(stream);
}

// The legacy default stream and the blocking streams wait for each other.
void enqueue(struct stream *stream, struct work work) {
	struct stream *legacy = stream->context->legacy;
	for (int i = 0; i < 2; i++) work.doomed |= check_access(NULL, work.touches[i].base, work.touches[i].size) != OK;
	for (struct stream *other = all_streams; stream->blocking && other; other = other->next) {
		bool ordered = other != stream && other->blocking && other->context == stream->context &&
			       (stream == legacy || other == legacy);
		if (ordered && other->first) append(stream, (struct work){.after = mark_of(other)});
	}
	append(stream, work);
}

CUresult submit(CUstream handle, struct work work) {
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	TRY(check_implicit(stream));
	if (stream->capture) return capture_work(stream->capture, work);
	enqueue(stream, work);
	return OK;
}

CUresult submit_and_wait(CUstream handle, struct work work) {
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (stream->capture) return break_capture(stream->capture, CAPTURE_UNSUPPORTED);
	TRY(check_implicit(stream));
	if (work.run || stream == stream->context->legacy) enqueue(stream, work);
	await(mark_of(stream));
	return stream->context->fault;
}

// The mark is on a stream that nobody else sees, which waits for all the others.
struct mark mark_context(CUcontext context) {
	struct stream *joint = new_stream(context, false);
	joint->implicit = true;
	for (struct stream *stream = all_streams; stream; stream = stream->next) {
		bool earlier_joint = stream->implicit && !stream->alive;
		if (stream != joint && !earlier_joint && stream->first && covers(context, stream->context))
			append(joint, (struct work){.after = mark_of(stream)});
	}
	joint->alive = false;
	return mark_of(joint);
}

// A card may run queued work at any moment, so mapping the range again does not save it.
void doom_work(struct range unmapped) {
	for (struct stream *stream = all_streams; stream; stream = stream->next)
		for (struct work *work = stream->first; work; work = work->next)
			for (const struct range *used = work->touches; used < work->touches + 2; used++)
				work->doomed |= used->size > 0 && used->base < unmapped.base + unmapped.size &&
						unmapped.base < used->base + used->size;
}

void drain_context(CUcontext context) {
	for (struct stream *stream = all_streams; stream; stream = stream->next)
		if (covers(context, stream->context)) await(mark_of(stream));
}

CUstream create_stream(CUcontext context, bool blocking) {
	usage.streams++;
	return new_stream(context, blocking);
}

static void destroy(struct stream *stream) {
	stream->alive = false;
	stream->capture = NULL;
	if (!stream->implicit) usage.streams--;
}

void destroy_streams(CUcontext context) {
	for (struct stream *stream = all_streams; stream; stream = stream->next)
		if (stream->alive && stream->context == context) destroy(stream);
	context->legacy = NULL;
}

// Holds up a stream's work, or lets it go on. It needs a current context only for a default stream.
EXPORT CUresult fakecuda_hold(CUstream handle, int held) {
	struct stream *stream;
	pthread_mutex_lock(&big_lock);
	CUresult result = find_stream(handle, &stream);
	if (result == OK) {
		stream->held = held;
		if (held) append(stream, (struct work){0});
		pthread_cond_broadcast(&progress);
	}
	pthread_mutex_unlock(&big_lock);
	return result;
}

API(cuStreamCreate, CUstream *handle, unsigned flags) {
	ENTER(cuStreamCreate, NEEDS_CONTEXT);
	if (flags > 1) return INVALID_VALUE;
	*handle = create_stream(current_context(), flags == 0);
	return OK;
}

API(cuStreamCreateWithPriority, CUstream *handle, unsigned flags, int priority) {
	(void)priority;
	return cuStreamCreate(handle, flags);
}

API(cuStreamDestroy_v2, CUstream handle) {
	ENTER(cuStreamDestroy_v2, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (stream->implicit) return INVALID_HANDLE;
	destroy(stream);
	return OK;
}

API(cuStreamGetId, CUstream handle, unsigned long long *id) {
	ENTER(cuStreamGetId, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (stream->capture) return break_capture(stream->capture, CAPTURE_UNSUPPORTED);
	*id = stream->id;
	return OK;
}

API(cuStreamGetCtx, CUstream handle, CUcontext *context) {
	ENTER(cuStreamGetCtx, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (stream->from_green_call) return NOT_SUPPORTED;
	*context = stream->context;
	return OK;
}

API(cuStreamQuery, CUstream handle) {
	ENTER(cuStreamQuery, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (stream->capture) return break_capture(stream->capture, CAPTURE_UNSUPPORTED);
	TRY(check_unsafe_call());
	return stream->first ? NOT_READY : stream->context->fault;
}

API(cuStreamSynchronize, CUstream handle) {
	ENTER(cuStreamSynchronize, NEEDS_INIT);
	TRY(check_unsafe_call());
	return submit_and_wait(handle, (struct work){0});
}

static CUresult call_host(CUcontext context, const uint64_t *args) {
	(void)context;
	pthread_mutex_unlock(&big_lock);
	((void (*)(void *))args[0])((void *)args[1]);
	pthread_mutex_lock(&big_lock);
	return OK;
}

API(cuLaunchHostFunc, CUstream handle, void (*function)(void *), void *data) {
	ENTER(cuLaunchHostFunc, NEEDS_INIT);
	return submit(handle, (struct work){.run = call_host, .args = {(uint64_t)function, (uint64_t)data}, .blocks = true});
}

API(cuStreamGetId_ptsz, CUstream handle, unsigned long long *id) { return cuStreamGetId(PER_THREAD(handle), id); }
API(cuStreamGetCtx_ptsz, CUstream handle, CUcontext *context) { return cuStreamGetCtx(PER_THREAD(handle), context); }
API(cuStreamSynchronize_ptsz, CUstream handle) { return cuStreamSynchronize(PER_THREAD(handle)); }
