/* The private contract between the Go core and the two C libraries in front of it.
 *
 * Device addresses and streams cross as integers, since Go's collector must not
 * take them for pointers. A call that fails sets *error to a text from malloc.
 */
#ifndef GPUPOLICY_CORE_TABLE_H
#define GPUPOLICY_CORE_TABLE_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#include "../adapter.h"

#define CORE_FILE "libgpupolicy-core.so"
/* How the path of a forked child's copy begins. */
#define CORE_COPY "/proc/self/fd//"
#define CORE_TABLE "gpupolicy_core"

/* Raise it at any change here: a process may hold libraries of two installations. */
#define CORE_VERSION 8

typedef struct core_request {
  uint64_t size, stream, graph;
  const char *client, *tag;
  int32_t device;
  bool evictable;
} core_request;

typedef struct core_block {
  uint64_t ptr, size, host;
  int32_t device;
  char client[130], tag[130];
} core_block;

typedef struct core_identity {
  uint64_t ptr, size;
  uint64_t serial; /* no other block of the device has had it */
  int32_t device;
  bool anchored;
} core_identity;

#define CORE_CONTEXT_TRIES 4

/* The calls that take nothing but a device and two numbers. */
typedef enum core_action {
  CORE_RECORD_STREAM, /* ptr, stream */
  CORE_PIN,           /* ptr */
  CORE_UNPIN,         /* ptr, stream */
  CORE_ANCHOR,        /* ptr */
  CORE_KEEP_STREAM,   /* stream */
  CORE_STREAM_DONE,   /* stream */
  CORE_BEGIN_CAPTURE,
  CORE_END_CAPTURE,
  CORE_RELEASE_GRAPH, /* graph */
  CORE_ALLOW_PEER,    /* peer */
  CORE_TRIM,
  CORE_PAUSE,
  CORE_RESUME,
  CORE_RESET_PEAKS,
  CORE_SHOW_STREAM, /* the calling thread's null stream */
  CORE_CHARGE,    /* size */
  CORE_DISCHARGE, /* size */
  CORE_ASK_CONTEXT_ROOM, /* the try, from 0 and under CORE_CONTEXT_TRIES */
  CORE_CONTEXT_TRIED,    /* whether it was made */

  /* adapter.h describes these. */
  CORE_FREE_AFTER_WORK,          /* ptr, more */
  CORE_RELEASE_GRAPH_AFTER_WORK, /* graph */
  CORE_WAIT_FOR_WORK,
  CORE_NOTICE_CAPTURE, /* stream */
  CORE_FRAMEWORK_LIMIT /* bytes */
} core_action;

/* What became of memory that the program has from the driver itself. */
typedef enum core_event_kind {
  CORE_ALLOCATED,   /* ptr, size, device, context: the entry takes over a charge */
  CORE_FREED,       /* ptr */
  CORE_CREATED,     /* handle, size, device: the entry takes over a charge */
  CORE_RETAINED,    /* handle */
  CORE_RELEASED,    /* handle */
  CORE_MAPPED,      /* ptr, size, handle */
  CORE_UNMAPPED,    /* ptr, size */
  CORE_CONTEXT_GONE /* context */
} core_event_kind;

typedef struct core_event {
  core_event_kind kind;
  int32_t device;
  uint64_t ptr, size, handle, context;
} core_event;

/* What the pools leave to say at exit. */
typedef struct core_summary {
  const char *text; /* a line for each pool */
  uint64_t devices; /* a bit for each device that has one */
} core_summary;

typedef struct core_table {
  uint32_t version;
  pid_t owner; /* the process that Go's threads run in */

  /* In a forked child that may have a pool of its own: how to set that up, and its core once it is. See front/heir.c. */
  const gpupolicy_adapter_deed *deeds;
  size_t deed_count;
  struct core_table *heir;
  pthread_mutex_t raising_heir;

  /* Async-signal-safe, and returns within seconds whatever the pool is doing. An abrupt end is one that a handler may make. */
  core_summary (*finish)(bool abrupt);
  /* Starts Go, if it has not started. It must have succeeded before any call below. */
  int (*start)(char **error);
  /* Whether this thread is in the middle of another call, as a signal handler's may be. Calls then fail or do nothing. */
  bool (*entered)(void);

  int (*open)(gpupolicy_options *options, char **error);
  int (*swap)(gpupolicy_options *policy, char **error);
  int (*set_limit)(int device, char *limit, char **error);
  int (*alloc)(core_request *request, uint64_t *ptr, char **error);
  int (*alloc_at)(core_request *request, uint64_t ptr, char **error);
  int (*free)(int device, uint64_t ptr, uint64_t stream, char **error);
  int (*act)(core_action action, int device, uint64_t first, uint64_t second, char **error);
  int (*pause_tag)(char *tag, bool discard, char **error);
  int (*resume_tag)(char *tag, char **error);
  /* The caller sees to it that each leave follows an enter. */
  void (*enter)(void);
  void (*leave)(void);
  int (*find)(int device, uint64_t address, core_block *block);
  /* The result is from malloc. */
  core_block *(*list)(int device, size_t *count);
  void (*totals)(int device, gpupolicy_totals *totals);
  void (*turnover)(int device, gpupolicy_adapter_turnover *turnover);
  int (*stats)(char **json, char **error);

  /* Blocks that are shared with other processes, as in adapter.h. */
  int (*export_block)(uint64_t ptr, void *ticket, char **error);
  int (*open_import)(int device, void *ticket, uint64_t *ptr, char **error);
  int (*close_import)(uint64_t ptr, char **error);

  /* For the interposer. */
  int (*has_pool)(int device);
  int (*owns)(uint64_t address);
  int (*identify)(uint64_t address, core_identity *block);
  int (*adjust_memory_info)(int device, size_t *free, size_t *total, char **error);
  void (*note)(core_event *event);
  /* thread is 0 but for the per-thread stream. *begun is false if the stream has begun a capture already. */
  int (*begin_stream_capture)(int device, uint64_t stream, uint64_t thread, bool *begun, char **error);
  /* True if the stream had begun one. */
  int (*end_stream_capture)(uint64_t stream, uint64_t thread);
  /* True if a call that the driver refused for lack of memory is worth another try.
   * *search starts as 0, and is given to end_search after the last try. No interrupt ends a search for_work,
   * since the program might go on without that kernel. */
  int (*make_room)(uintptr_t *search, int device, uint64_t size, bool for_work);
  void (*end_search)(uintptr_t search);
} core_table;

#endif
