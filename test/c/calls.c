/* Each call of the C API, from C. test/system/test_c.py runs it. */
#include <framecast/framecast.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_at(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d fails; the last error is: %s\n", line, framecast_last_error());
  _Exit(1);
}
#define CHECK(condition) check_at(condition, __LINE__)
#define OK(call) CHECK((call) == FRAMECAST_OK)
#define REFUSED(call, cause) \
  CHECK((call) == FRAMECAST_INVALID_ARGUMENT && strstr(framecast_last_error(), cause) != NULL)

static const double patience = 60;
static const size_t shape[] = {2, 3};
static const framecast_attribute gain = {"gain", "2"};
static const framecast_description frames = {.dtype = FRAMECAST_I16,
                                             .rank = 2,
                                             .shape = shape,
                                             .control_bytes = 2,
                                             .attributes = &gain,
                                             .attribute_count = 1};
static const int16_t pixels[] = {1, 2, 3, 4, 5, -6};

static framecast_event* next_event(framecast_subscriber* subscriber, int32_t kind,
                                   framecast_event_info* info) {
  framecast_frame* frame = NULL;
  framecast_event* event = NULL;
  OK(framecast_subscriber_next(subscriber, patience, NULL, &frame, &event));
  OK(framecast_event_get_info(event, info));
  CHECK(frame == NULL && info->kind == kind);
  return event;
}

static void a_run_arrives_with_all_its_facts(framecast_client* client, int32_t transport) {
  const framecast_publisher_options sending = {.transport = transport, .source = 7, .name = "sensor"};
  const framecast_frame_options facts = {FRAMECAST_HAS_INDEX | FRAMECAST_HAS_CAPTURE_TIME, 41, 5, "hi", 2};
  framecast_publisher* publisher = NULL;
  framecast_subscriber* subscriber = NULL;
  framecast_frame* frame = NULL;
  OK(framecast_publisher_open(client, "s", &frames, &sending, &publisher));
  CHECK(framecast_publisher_wait_for(publisher, 1, 0) == FRAMECAST_TIMED_OUT);
  OK(framecast_subscriber_open(client, "s", NULL, &subscriber));
  OK(framecast_publisher_wait_for(publisher, 1, FRAMECAST_FOREVER));
  OK(framecast_publisher_mark(publisher, FRAMECAST_RUN_START, &gain, 1));
  OK(framecast_publisher_declare_dropped(publisher, 3));
  OK(framecast_publisher_publish_copy(publisher, pixels, sizeof pixels, &facts, patience));

  struct pollfd watched = {.events = POLLIN};
  OK(framecast_subscriber_get_fd(subscriber, &watched.fd));
  CHECK(poll(&watched, 1, 60000) == 1);
  framecast_event_info told;
  framecast_event* event = next_event(subscriber, FRAMECAST_EVENT_JOINED, &told);
  CHECK(strcmp(told.message, "sensor") == 0 && told.source == 7);
  framecast_event_free(event);
  event = next_event(subscriber, FRAMECAST_EVENT_MARKER, &told);
  CHECK(told.marker == FRAMECAST_RUN_START && told.metadata_count == 1 &&
        strcmp(told.metadata->value, "2") == 0);
  framecast_event_free(event);
  event = next_event(subscriber, FRAMECAST_EVENT_MISSED, &told);
  CHECK(told.missed_count == 3 && told.missed_lost && strcmp(told.missed_cause, "source") == 0);
  framecast_event_free(event);

  framecast_frame_info info;
  framecast_description held;
  int16_t copy[6];
  OK(framecast_subscriber_next(subscriber, patience, NULL, &frame, NULL));
  OK(framecast_frame_get_info(frame, &info));
  CHECK(info.index == 41 && info.sequence == 3 && info.capture_time_ns == 5 && info.source == 7);
  CHECK(info.control_bytes == 2 && memcmp(info.control, "hi", 2) == 0 && strcmp(info.stream, "s") == 0);
  OK(framecast_frame_get_description(frame, &held));
  CHECK(held.dtype == FRAMECAST_I16 && held.rank == 2 && held.shape[1] == 3 && held.strides == NULL);
  CHECK(held.attribute_count == 1 && strcmp(held.attributes->name, "gain") == 0);
  CHECK(framecast_frame_read(frame, copy, 2) == FRAMECAST_INVALID_ARGUMENT);
  OK(framecast_frame_read(frame, copy, sizeof copy));
  CHECK(memcmp(copy, pixels, sizeof copy) == 0);

  framecast_frame* none = frame;
  framecast_subscriber_stats had;
  framecast_publisher_stats sent;
  CHECK(framecast_subscriber_next(subscriber, 0, NULL, &none, NULL) == FRAMECAST_TIMED_OUT && none == NULL);
  OK(framecast_publisher_finish(publisher, patience));
  CHECK(framecast_subscriber_next(subscriber, patience, NULL, &none, NULL) == FRAMECAST_ENDED);
  OK(framecast_subscriber_get_stats(subscriber, &had));
  OK(framecast_publisher_get_stats(publisher, &sent));
  CHECK(had.published == 4 && had.delivered == 1 && had.lost == 3 && sent.published == 4);
  framecast_subscriber_free(subscriber);
  framecast_publisher_free(publisher);
  CHECK(memcmp(info.data, pixels, sizeof pixels) == 0); /* The frame outlives both. */
  framecast_frame_done(frame);
}

static void a_drivers_buffers_are_slots_and_a_failure_is_told(framecast_client* client) {
  static int16_t buffers[2][8];
  void* const own[] = {buffers[0], buffers[1]};
  const framecast_publisher_options sending = {.slots = 2, .buffers = own};
  framecast_publisher* publisher = NULL;
  framecast_subscriber* subscriber = NULL;
  framecast_slot* slot = NULL;
  framecast_frame* frame = NULL;
  OK(framecast_publisher_open(client, "t", &frames, &sending, &publisher));
  OK(framecast_subscriber_open(client, "t", NULL, &subscriber));
  OK(framecast_publisher_acquire(publisher, patience, NULL, &slot));
  CHECK(framecast_slot_data(slot) == own[framecast_slot_index(slot)] && framecast_slot_capacity(slot) == 12);
  CHECK(framecast_publisher_publish(publisher, slot, 13, NULL) == FRAMECAST_INVALID_ARGUMENT);
  framecast_slot_free(slot);
  OK(framecast_publisher_fail(publisher, "the cable is out", patience));
  CHECK(framecast_subscriber_next(subscriber, patience, NULL, &frame, NULL) == FRAMECAST_FAILED);
  CHECK(strstr(framecast_last_error(), "the cable is out") != NULL);
  OK(framecast_subscriber_close(subscriber));
  OK(framecast_publisher_abort(publisher));
  framecast_frame_free(frame);
  framecast_subscriber_free(subscriber);
  framecast_publisher_free(publisher);
}

static void wrong_arguments_are_named(framecast_client* client) {
  const framecast_description untyped = {.dtype = 99, .frame_bytes = 1};
  const framecast_description shapeless = {.rank = 2};
  const framecast_subscriber_options strange = {.delivery = -1};
  framecast_publisher* publisher = NULL;
  framecast_subscriber* subscriber = NULL;
  REFUSED(framecast_connect(NULL, NULL), "client is null");
  REFUSED(framecast_publisher_open(client, NULL, &frames, NULL, &publisher), "stream is null");
  REFUSED(framecast_publisher_open(client, "s", &untyped, NULL, &publisher), "element type");
  REFUSED(framecast_publisher_open(client, "s", &shapeless, NULL, &publisher), "shape is null");
  REFUSED(framecast_subscriber_open(client, "s", &strange, &subscriber), "delivery");
  REFUSED(framecast_publisher_finish(NULL, 0), "publisher is null");
  OK(framecast_publisher_open(client, "u", &frames, NULL, &publisher));
  REFUSED(framecast_publisher_wait_for(publisher, 1, NAN), "timeout");
  framecast_publisher_free(publisher);
}

int main(void) {
  framecast_client* client = NULL;
  OK(framecast_connect(NULL, &client));
  a_run_arrives_with_all_its_facts(client, FRAMECAST_AUTO);
  a_run_arrives_with_all_its_facts(client, FRAMECAST_TCP);
  a_drivers_buffers_are_slots_and_a_failure_is_told(client);
  wrong_arguments_are_named(client);
  framecast_client_free(client);
  puts("all checks passed");
  return 0;
}
