// Events. They are recycled and never freed, so that a stale handle is an error.
#include "fake.h"

typedef struct event {
	CUcontext context; // null once destroyed
	struct mark mark;
	struct graph *capture; // in which it was last recorded
	uint64_t capture_id;
	struct event *next, *next_spare;
} *CUevent;

static struct event *all_events, *spare_events;

static void destroy(CUevent event) {
	event->context = NULL;
	event->next_spare = spare_events;
	spare_events = event;
	usage.events--;
}

void destroy_events(CUcontext context) {
	for (CUevent event = all_events; event; event = event->next)
		if (event->context == context) destroy(event);
}

static CUresult check_event(CUevent event) { return event && event->context ? OK : INVALID_HANDLE; }

// The capture in which the event was recorded, if that still goes on.
static struct graph *open_capture(CUevent event) {
	for (struct stream *stream = all_streams; event->capture && stream; stream = stream->next)
		if (stream->capture == event->capture && stream->capture->id == event->capture_id) return stream->capture;
	return NULL;
}

static CUresult check_queryable(CUevent event) {
	TRY(check_event(event));
	struct graph *capture = open_capture(event);
	if (capture) return break_capture(capture, CAPTURED_EVENT);
	return event->capture ? INVALID_VALUE : check_unsafe_call();
}

API(cuEventCreate, CUevent *made, unsigned flags) {
	ENTER(cuEventCreate, NEEDS_CONTEXT);
	(void)flags;
	CUevent event = spare_events;
	if (event) {
		spare_events = event->next_spare;
	} else {
		event = zalloc(sizeof *event);
		event->next = all_events;
		all_events = event;
	}
	*event = (struct event){.context = current_context(), .next = event->next};
	usage.events++;
	*made = event;
	return OK;
}

API(cuEventDestroy_v2, CUevent event) {
	ENTER(cuEventDestroy_v2, NEEDS_INIT);
	TRY(check_event(event));
	destroy(event);
	return OK;
}

API(cuEventRecord, CUevent event, CUstream handle) {
	ENTER(cuEventRecord, NEEDS_INIT);
	struct stream *stream;
	TRY(check_event(event));
	TRY(find_stream(handle, &stream));
	if (family_of(stream->context) != family_of(event->context)) return INVALID_HANDLE;
	TRY(stream->context->fault);
	TRY(submit(handle, (struct work){0}));
	event->mark = mark_of(stream);
	event->capture = stream->capture;
	event->capture_id = stream->capture ? stream->capture->id : 0;
	return OK;
}

API(cuCtxRecordEvent, CUcontext context, CUevent event) {
	ENTER(cuCtxRecordEvent, NEEDS_INIT);
	if (settings.version < 12050) return NOT_SUPPORTED;
	if (!context) return INVALID_CONTEXT;
	if (!context->alive) return CONTEXT_IS_DESTROYED;
	TRY(check_event(event));
	if (family_of(context) != family_of(event->context)) return INVALID_HANDLE;
	TRY(context->fault);
	TRY(check_no_capture(context));
	event->mark = mark_context(context);
	event->capture = NULL;
	return OK;
}

API(cuEventQuery, CUevent event) {
	ENTER(cuEventQuery, NEEDS_INIT);
	TRY(check_queryable(event));
	return reached(event->mark) ? event->context->fault : NOT_READY;
}

API(cuEventSynchronize, CUevent event) {
	ENTER(cuEventSynchronize, NEEDS_INIT);
	TRY(check_queryable(event));
	CUcontext context = event->context;
	await(event->mark);
	return context->fault;
}

// A wait for a captured event draws the stream into that capture.
API(cuStreamWaitEvent, CUstream handle, CUevent event, unsigned flags) {
	ENTER(cuStreamWaitEvent, NEEDS_INIT);
	(void)flags;
	struct stream *stream;
	TRY(check_event(event));
	TRY(find_stream(handle, &stream));
	struct graph *capture = open_capture(event);
	if (stream->capture && stream->capture != capture) return break_capture(stream->capture, CAPTURE_ISOLATION);
	if (capture) {
		stream->capture = capture;
		return OK;
	}
	return event->capture ? INVALID_VALUE : submit(handle, (struct work){.after = event->mark});
}

API(cuEventRecord_ptsz, CUevent event, CUstream handle) { return cuEventRecord(event, PER_THREAD(handle)); }

API(cuStreamWaitEvent_ptsz, CUstream handle, CUevent event, unsigned flags) {
	return cuStreamWaitEvent(PER_THREAD(handle), event, flags);
}
