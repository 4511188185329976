/* Publishes one frame and receives it, in plain C. Either half works as well in a process of its own.
 *
 *     cc hello.c $(pkg-config --cflags --libs framecast) */
#include <framecast/framecast.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(framecast_status status) {
  if (status == FRAMECAST_OK) return;
  fprintf(stderr, "hello: %s\n", framecast_last_error());
  _Exit(1);
}

int main(void) {
  const size_t shape[] = {1080, 1920};
  const framecast_description images = {.dtype = FRAMECAST_U16, .rank = 2, .shape = shape};
  framecast_client* client = NULL;
  framecast_publisher* camera = NULL;
  framecast_subscriber* viewer = NULL;
  check(framecast_connect(NULL, &client));
  check(framecast_publisher_open(client, "camera/front", &images, NULL, &camera));
  check(framecast_subscriber_open(client, "camera/front", NULL, &viewer));

  framecast_slot* slot = NULL;
  check(framecast_publisher_acquire(camera, 5.0, NULL, &slot));
  uint16_t* pixels = framecast_slot_data(slot);
  for (size_t at = 0; at < shape[0] * shape[1]; ++at) pixels[at] = 42;
  check(framecast_publisher_publish(camera, slot, framecast_slot_capacity(slot), NULL));

  framecast_frame* frame = NULL;
  framecast_frame_info info;
  check(framecast_subscriber_next(viewer, 5.0, NULL, &frame, NULL));
  check(framecast_frame_get_info(frame, &info));
  printf("frame %" PRIu64 ": %zu pixels of %d\n", info.index, info.bytes / sizeof *pixels,
         *(const uint16_t*)info.data);
  framecast_frame_done(frame);

  framecast_subscriber_free(viewer);
  framecast_publisher_free(camera);
  framecast_client_free(client);
  return 0;
}
