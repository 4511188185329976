/* Framecast for C, and for languages that call C. docs/c.md is the guide, and each call is that of the C++
 * class with the same name. A struct that is all zeros asks for the defaults, and so does a null pointer to
 * options. */
#ifndef FRAMECAST_FRAMECAST_H
#define FRAMECAST_FRAMECAST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call returns. Unless it is FRAMECAST_OK, framecast_last_error says why, and no handle was given. */
typedef int32_t framecast_status;
enum {
  FRAMECAST_OK = 0,
  FRAMECAST_TIMED_OUT = 1,
  FRAMECAST_ENDED = 2,
  FRAMECAST_FAILED = -1,
  FRAMECAST_FRAMES_LOST = -2, /* In place of FRAMECAST_ENDED, for a lossless subscriber that has lost some. */
  FRAMECAST_INVALID_ARGUMENT = -3,
  FRAMECAST_CONFLICT = -4,
  FRAMECAST_UNAVAILABLE = -5,
  FRAMECAST_UNREACHABLE = -6,
  FRAMECAST_EXHAUSTED = -7,
  FRAMECAST_SYSTEM = -8,
  FRAMECAST_DENIED = -9
};

/* Timeouts are in seconds. Any that is negative has no limit. */
#define FRAMECAST_FOREVER (-1.0)

/* A complex type is named by the width of each part. */
enum {
  FRAMECAST_U8,
  FRAMECAST_U16,
  FRAMECAST_U32,
  FRAMECAST_U64,
  FRAMECAST_I8,
  FRAMECAST_I16,
  FRAMECAST_I32,
  FRAMECAST_I64,
  FRAMECAST_F16,
  FRAMECAST_BF16,
  FRAMECAST_F32,
  FRAMECAST_F64,
  FRAMECAST_CI8,
  FRAMECAST_CI16,
  FRAMECAST_CI32,
  FRAMECAST_CF16,
  FRAMECAST_CF32,
  FRAMECAST_CF64,
  FRAMECAST_BOOL,
  FRAMECAST_F128,
  FRAMECAST_CF128
};
/* For `memory`. */
enum { FRAMECAST_HOST, FRAMECAST_PINNED, FRAMECAST_CUDA };
/* For `transport`. */
enum { FRAMECAST_AUTO, FRAMECAST_LOCAL, FRAMECAST_RDMA, FRAMECAST_UDP, FRAMECAST_TCP };
/* For `delivery`. */
enum { FRAMECAST_LOSSLESS, FRAMECAST_BEST_EFFORT, FRAMECAST_LATEST, FRAMECAST_WORKER };
/* The kinds of marker. */
enum { FRAMECAST_RUN_START, FRAMECAST_RUN_END, FRAMECAST_REMARK };
/* The kinds of event. */
enum {
  FRAMECAST_EVENT_JOINED,
  FRAMECAST_EVENT_MARKER,
  FRAMECAST_EVENT_MISSED,
  FRAMECAST_EVENT_FINISHED,
  FRAMECAST_EVENT_FAILED,
  FRAMECAST_EVENT_GROUP_MISSED,
  FRAMECAST_EVENT_UPSTREAM_FAILED
};

/* Each handle is freed by its own call, in any order. To free null does nothing. */
typedef struct framecast_client framecast_client;
typedef struct framecast_publisher framecast_publisher;
typedef struct framecast_slot framecast_slot;
typedef struct framecast_subscriber framecast_subscriber;
typedef struct framecast_frame framecast_frame;
typedef struct framecast_event framecast_event;

/* A name and a value of a stream's attributes, or of a marker's metadata. */
typedef struct framecast_attribute {
  const char* name;
  const char* value;
} framecast_attribute;

/* What a stream's frames hold. A publisher gives a shape, frame_bytes or both. */
typedef struct framecast_description {
  int32_t dtype;
  int32_t rank;
  const size_t* shape;
  const size_t* strides; /* In bytes. Null means packed, last axis fastest. */
  const char* format;
  size_t frame_bytes;
  size_t control_bytes;
  const framecast_attribute* attributes;
  size_t attribute_count;
} framecast_description;

/* Each defaults to its variable, such as FRAMECAST_CONTROL. */
typedef struct framecast_client_options {
  const char* control;
  const char* interface_name;
  const char* tls_ca;
  const char* tls_certificate;
  const char* tls_key;
  const char* token_file;
} framecast_client_options;

/* As in PublisherOptions. `device` is the GPU of `memory`. */
typedef struct framecast_publisher_options {
  int32_t memory;
  int32_t device;
  int32_t transport;
  int32_t live;
  size_t slots;
  size_t history;
  size_t threads;
  uint64_t source;
  const char* name;
  const char* const* required;
  size_t required_count;
  /* A driver's own, one for each of `slots`, in place of a window that Framecast allocates. */
  void* const* buffers;
} framecast_publisher_options;

/* As in SubscriberOptions. `device` is the GPU of `memory`. */
typedef struct framecast_subscriber_options {
  int32_t memory;
  int32_t device;
  int32_t transport;
  int32_t delivery;
  size_t slots;
  size_t publishers;
  const char* name;
  const char* group;
  int32_t persistent;
  int32_t writable;
} framecast_subscriber_options;

/* For `has`. */
enum { FRAMECAST_HAS_INDEX = 1, FRAMECAST_HAS_CAPTURE_TIME = 2 };

/* As in FrameOptions. */
typedef struct framecast_frame_options {
  uint64_t has; /* Which of the next two are given. */
  uint64_t index;
  int64_t capture_time_ns;
  const void* control;
  size_t control_bytes;
} framecast_frame_options;

/* Its pointers last while the frame is held. */
typedef struct framecast_frame_info {
  const void* data; /* In the subscriber's kind of memory. */
  size_t bytes;
  uint64_t source;
  uint64_t epoch;
  uint64_t sequence;
  uint64_t index;
  int64_t capture_time_ns;
  const void* control;
  size_t control_bytes;
  const char* stream;
} framecast_frame_info;

/* Its pointers last until the event is freed. */
typedef struct framecast_event_info {
  int32_t kind;
  int32_t marker;
  uint64_t source;
  uint64_t epoch;
  const char* stream;
  const char* message;
  const framecast_attribute* metadata;
  size_t metadata_count;
  uint64_t missed_first;
  uint64_t missed_count;
  const char* missed_cause;
  int32_t missed_lost;
} framecast_event_info;

/* published = delivered + skipped + lost. */
typedef struct framecast_subscriber_stats {
  uint64_t published;
  uint64_t delivered;
  uint64_t skipped;
  uint64_t lost;
  uint64_t bytes;
} framecast_subscriber_stats;

/* As in PublisherStats. */
typedef struct framecast_publisher_stats {
  uint64_t published;
  uint64_t bytes;
  uint64_t subscribers;
  uint64_t abandoned_subscribers;
  uint64_t given_up;
} framecast_publisher_stats;

/* Of this thread's last call that was not OK. It lasts until the next such call. */
const char* framecast_last_error(void);

/* Connects to the daemon, or to the embedded registry. */
framecast_status framecast_connect(const framecast_client_options* options, framecast_client** client);
/* What it has opened goes on working. */
void framecast_client_free(framecast_client* client);

/* Opens a stream, or joins its publishers. */
framecast_status framecast_publisher_open(framecast_client* client, const char* stream,
                                          const framecast_description* description,
                                          const framecast_publisher_options* options,
                                          framecast_publisher** publisher);
/* Waits until there are so many subscribers. */
framecast_status framecast_publisher_wait_for(framecast_publisher* publisher, size_t subscribers,
                                              double timeout);
/* Waits for a free slot. cuda_stream is a cudaStream_t, or null. The frame is sent after the work that is on
 * that stream when it is published. */
framecast_status framecast_publisher_acquire(framecast_publisher* publisher, double timeout,
                                             void* cuda_stream, framecast_slot** slot);
/* Sends the first `bytes` of the slot. If it succeeds, the slot is freed. */
framecast_status framecast_publisher_publish(framecast_publisher* publisher, framecast_slot* slot,
                                             size_t bytes, const framecast_frame_options* options);
/* Acquires a slot, copies host memory into it, and publishes that. */
framecast_status framecast_publisher_publish_copy(framecast_publisher* publisher, const void* data,
                                                  size_t bytes, const framecast_frame_options* options,
                                                  double timeout);
/* Sends a marker after the frames published so far. */
framecast_status framecast_publisher_mark(framecast_publisher* publisher, int32_t marker,
                                          const framecast_attribute* metadata, size_t count);
/* Enters frames that the source has lost in every account. */
framecast_status framecast_publisher_declare_dropped(framecast_publisher* publisher, uint64_t count);
/* Its counters. */
framecast_status framecast_publisher_get_stats(framecast_publisher* publisher,
                                               framecast_publisher_stats* stats);
/* Ends its frames, and waits until subscribers can have them all. */
framecast_status framecast_publisher_finish(framecast_publisher* publisher, double timeout);
/* Finishes it, and tells subscribers that the source failed. */
framecast_status framecast_publisher_fail(framecast_publisher* publisher, const char* reason, double timeout);
/* Ends other threads' waits. To subscribers that lack the end, it is a crash. */
framecast_status framecast_publisher_abort(framecast_publisher* publisher);
/* Finishes it first, for as long as that takes, unless it was aborted. */
void framecast_publisher_free(framecast_publisher* publisher);

/* In the publisher's kind of memory. */
void* framecast_slot_data(const framecast_slot* slot);
/* In bytes. */
size_t framecast_slot_capacity(const framecast_slot* slot);
/* Its place in the window. */
size_t framecast_slot_index(const framecast_slot* slot);
/* Gives it back unpublished. */
void framecast_slot_free(framecast_slot* slot);

/* Joins a stream, which need not exist yet. */
framecast_status framecast_subscriber_open(framecast_client* client, const char* stream,
                                           const framecast_subscriber_options* options,
                                           framecast_subscriber** subscriber);
/* Gives a frame or an event, and sets the other to null. If `event` is null, events are passed over. */
framecast_status framecast_subscriber_next(framecast_subscriber* subscriber, double timeout,
                                           void* cuda_stream, framecast_frame** frame,
                                           framecast_event** event);
/* For a poll loop. Never read or close it. */
framecast_status framecast_subscriber_get_fd(framecast_subscriber* subscriber, int* fd);
/* Its counters. */
framecast_status framecast_subscriber_get_stats(framecast_subscriber* subscriber,
                                                framecast_subscriber_stats* stats);
/* Leaves the stream, and ends other threads' waits. */
framecast_status framecast_subscriber_close(framecast_subscriber* subscriber);
/* Closes it first. Its frames stay valid. */
void framecast_subscriber_free(framecast_subscriber* subscriber);

/* Its payload, and what the publisher said of it. */
framecast_status framecast_frame_get_info(const framecast_frame* frame, framecast_frame_info* info);
/* Its pointers last while the frame is held. */
framecast_status framecast_frame_get_description(framecast_frame* frame, framecast_description* description);
/* Copies the payload to host memory, from whatever kind it is in. */
framecast_status framecast_frame_read(const framecast_frame* frame, void* data, size_t capacity);
/* Gives the slot back, after the work on the CUDA stream that the frame was received for. For a worker, it
 * marks the frame done. */
void framecast_frame_done(framecast_frame* frame);
/* Gives the slot back in the same way. For a worker, it rejects the frame. */
void framecast_frame_free(framecast_frame* frame);

/* What happened. */
framecast_status framecast_event_get_info(const framecast_event* event, framecast_event_info* info);
/* Ends the life of its pointers. */
void framecast_event_free(framecast_event* event);

#ifdef __cplusplus
}
#endif

#endif
