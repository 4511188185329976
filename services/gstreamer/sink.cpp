// framecastsink.
#include <gst/base/gstbasesink.h>

#include "gstreamer/caps.hpp"
#include "gstreamer/error_watch.hpp"
#include "gstreamer/slot_pool.hpp"
#include "pipeline/publish/options.hpp"

namespace framecast::gst {
namespace {

class Sink {
 public:
  explicit Sink(GstBaseSink* base) : base_(base) {
    gst_base_sink_set_last_sample_enabled(base, FALSE);
    gst_base_sink_set_processing_deadline(base, 0);
  }

  bool start() {
    stream_ = stream_of(base_);
    client_ = Client::connect({.control = text_property(base_, "control")});
    frames_ = copied_ = 0;
    origin_.reset();
    errors_.emplace(&base_->element);
    return set_caps(*caps_of({}));  // Some sources send none.
  }

  bool stop() {
    constexpr Timeout kLastFrames = std::chrono::seconds(3);
    if (const std::shared_ptr<Window> open = window()) {
      std::ignore = end(*open, kLastFrames);
      close(*open);
    }
    replace_window(nullptr);
    client_.reset();
    errors_.reset();
    delay_by(-waited_);
    log_copies(base_, frames_, copied_);
    return true;
  }

  bool set_caps(const GstCaps& caps) {
    rendering_ = false;
    description_ = description_of(caps);
    if (description_.frame_bytes > 0 && !fits(description_.frame_bytes)) open(description_.frame_bytes);
    return true;
  }

  bool propose_allocation(GstQuery* query) {
    GstCaps* caps = nullptr;
    gboolean wanted = FALSE;
    gst_query_parse_allocation(query, &caps, &wanted);
    const std::shared_ptr<Window> open = window();
    if (caps == nullptr || !open || open->publisher.description() != description_of(*caps)) return true;
    const auto bytes = static_cast<guint>(open->publisher.description().frame_bytes);
    GstBufferPool* pool = wanted != 0 ? make_pool(open, base_->sinkpad) : nullptr;
    gst_query_add_allocation_pool(query, pool, bytes, 0, 0);
    if (pool == nullptr) return true;
    GstStructure* config = gst_buffer_pool_get_config(pool);
    gst_buffer_pool_config_set_params(config, caps, bytes, 0, 0);
    gst_buffer_pool_set_config(pool, config);
    gst_object_unref(pool);
    return true;
  }

  GstFlowReturn render(GstBuffer& buffer) {
    rendering_ = true;
    constexpr std::size_t kLeastRoom = 1U << 20U;
    const std::size_t bytes = gst_buffer_get_size(&buffer);
    // Raw video may have padding at its end.
    const std::size_t sent = description_.frame_bytes > 0 ? std::min(bytes, description_.frame_bytes) : bytes;
    if (!fits(sent))
      open(description_.frame_bytes > 0
               ? description_.frame_bytes
               : std::max(sent, std::clamp(4 * sent, kLeastRoom, limits::kFrameBytes)));
    const std::shared_ptr<Window> open = window();
    if (frames_ == 0 && !await_subscribers(open->publisher)) return GST_FLOW_FLUSHING;
    std::optional<Slot> slot = open->reclaim(buffer);
    if (!slot) {
      Result<Slot> free = await([&] { return open->acquire(kWaitSlice); });
      if (!free) return GST_FLOW_FLUSHING;
      gst_buffer_extract(&buffer, 0, free->data(), sent);
      slot = std::move(*free);
      ++copied_;
    }
    const BufferFacts facts{buffer.pts, buffer.dts, buffer.duration, buffer.mini_object.flags};
    open->publisher.publish(std::move(*slot), {.bytes = sent,
                                               .index = frames_++,
                                               .capture_time = capture_time(buffer),
                                               .control = std::as_bytes(std::span(&facts, 1))});
    return GST_FLOW_OK;
  }

  bool take_event(const GstEvent& event) {
    const std::shared_ptr<Window> open = window();
    if (!open || event.type != GST_EVENT_EOS) return true;
    rendering_ = false;
    if (!await([&] { return end(*open, kWaitSlice); })) return false;
    close(*open);
    replace_window(nullptr);
    return true;
  }

  Properties properties;
  std::atomic<bool> unlocked = false;

 private:
  std::shared_ptr<Window> window() {
    const std::lock_guard lock(mutex_);
    return window_;
  }

  void replace_window(std::shared_ptr<Window> next) {
    const std::lock_guard lock(mutex_);
    window_.swap(next);
  }

  bool fits(std::size_t bytes) {
    const std::shared_ptr<Window> open = window();
    return open && open->publisher.description().attributes == description_.attributes &&
           bytes <= open->publisher.description().frame_bytes;
  }

  /// Gives no value only if the element must stop. Throws if the wait fails. While it renders, a pause waits
  /// here.
  template <class Wait>
  auto await(Wait wait) -> decltype(wait()) {
    for (;;) {
      auto result = wait();
      if (result.outcome() != Outcome::timed_out) result.check();
      if (result || is_flushing(*base_->sinkpad)) return result;
      if (unlocked && rendering_ && gst_base_sink_wait_preroll(base_) != GST_FLOW_OK) return result;
    }
  }

  // A new run opens before the last one ends, so that subscribers go on with it.
  void open(std::size_t frame_bytes) {
    constexpr std::size_t kWindowBytes = 128U << 20U;
    const std::shared_ptr<Window> last = window();
    if (last) std::ignore = await([&] { return last->publisher.flush(kWaitSlice); });
    const Owned<GstQuery> query(gst_query_new_latency());
    gboolean live = FALSE;
    if (gst_pad_peer_query(base_->sinkpad, query.get()) != 0)
      gst_query_parse_latency(query.get(), &live, nullptr, nullptr);
    live_ = live != 0;
    const std::size_t slots = property<guint>(base_, "slots");
    PublisherOptions options = pipeline::describing(
        {.slots = slots > 0 ? slots : std::clamp<std::size_t>(kWindowBytes / frame_bytes, 12, 64),
         .source = property<guint64>(base_, "source"),
         .live = live_,
         .patient = !live_},
        description_);
    options.frame_bytes = frame_bytes;
    if (client_)
      replace_window(std::make_shared<Window>(client_->publisher(stream_, options), options.slots));
    if (!last) return;
    std::ignore = await([&] { return last->publisher.finish(kWaitSlice); });
    close(*last);
  }

  bool await_subscribers(Publisher& publisher) {
    const int given = property<int>(base_, "wait-for");
    const auto count = static_cast<std::size_t>(given >= 0 ? given : live_ ? 0 : 1);
    if (publisher.wait_for(count, {})) return true;
    tell(base_, GST_MESSAGE_INFO, "waiting for subscribers of " + stream_ + "; wait-for=0 sends to nobody");
    const Time start = Clock::now();
    const Result<> joined = await([&] { return publisher.wait_for(count, kWaitSlice); });
    if (!live_) delay_by(Clock::now() - start);  // Or all that fell due meanwhile would go at once.
    return static_cast<bool>(joined);
  }

  void delay_by(Duration delay) {
    gst_base_sink_set_ts_offset(base_, gst_base_sink_get_ts_offset(base_) + delay.count());
    waited_ += delay;
  }

  Result<> end(Window& open, Timeout timeout) const {
    const std::string error = errors_ ? errors_->error() : "";
    return error.empty() ? open.publisher.finish(timeout) : open.publisher.fail(error, timeout);
  }

  void close(Window& ended) {
    ended.publisher.abort();
    if (const std::uint64_t left = ended.publisher.stats().abandoned_subscribers; left > 0)
      tell(base_, GST_MESSAGE_WARNING,
           std::to_string(left) + " subscribers of " + stream_ + " were left without all of its frames");
  }

  // A live buffer's time is on the pipeline's clock. Any other counts from when the first was sent.
  std::optional<std::chrono::nanoseconds> capture_time(const GstBuffer& buffer) {
    using std::chrono::nanoseconds;
    if (base_->segment.format != GST_FORMAT_TIME) return std::nullopt;
    const GstClockTime running = gst_segment_to_running_time(&base_->segment, GST_FORMAT_TIME, buffer.pts);
    if (running == GST_CLOCK_TIME_NONE) return std::nullopt;
    const GstClockTime now = live_ ? gst_element_get_current_running_time(&base_->element) : running;
    if (!origin_ || (live_ && now != GST_CLOCK_TIME_NONE))
      origin_ = std::chrono::system_clock::now().time_since_epoch() -
                nanoseconds(now != GST_CLOCK_TIME_NONE ? now : running);
    return *origin_ + nanoseconds(running);
  }

  GstBaseSink* base_;
  std::string stream_;
  std::optional<Client> client_;
  std::optional<ErrorWatch> errors_;
  Duration waited_{};
  Description description_;
  std::mutex mutex_;
  std::shared_ptr<Window> window_;
  bool live_ = false;
  bool rendering_ = false;
  std::optional<std::chrono::nanoseconds> origin_;
  std::uint64_t frames_ = 0;
  std::uint64_t copied_ = 0;
};
using SinkElement = Instance<GstBaseSink, Sink>;

template <auto Member, class... Arguments>
gboolean sink_call(GstBaseSink* base, Arguments&&... arguments) {
  return guarded(base, false, [&] { return (SinkElement::of(base).*Member)(arguments...); }) ? TRUE : FALSE;
}

gboolean take_sink_event(GstBaseSink* base, GstEvent* event) {
  const auto* parent = static_cast<GstBaseSinkClass*>(g_type_class_peek(gst_base_sink_get_type()));
  if (sink_call<&Sink::take_event>(base, *event) != 0) return parent->event(base, event);
  gst_event_unref(event);
  return FALSE;
}

void init_sink_class(gpointer kind, gpointer /*data*/) {
  constexpr GParamFlags kFlags = Properties::kFlags;
  Properties::install<SinkElement>(
      static_cast<GObjectClass*>(kind),
      {g_param_spec_int("wait-for", "Wait for",
                        "Subscribers to wait for first (-1: one, or none if the source is live)", -1,
                        limits::kSubscribers, -1, kFlags),
       g_param_spec_uint("slots", "Slots", "Frames in the window (0: about 128 MiB of them)", 0,
                         limits::kSlots, 0, kFlags),
       g_param_spec_uint64("source", "Source", "A number that tells this source from the stream's others", 0,
                           UINT64_MAX, 0, kFlags)});
  auto* element = static_cast<GstElementClass*>(kind);
  gst_element_class_set_static_metadata(element, "Framecast sink", "Sink/Network",
                                        "Publishes buffers as a Framecast stream", "Framecast maintainers");
  add_any_pad(element, "sink", GST_PAD_SINK);
  auto* sink = static_cast<GstBaseSinkClass*>(kind);
  sink->start = sink_call<&Sink::start>;
  sink->stop = sink_call<&Sink::stop>;
  sink->set_caps = [](GstBaseSink* base, GstCaps* caps) { return sink_call<&Sink::set_caps>(base, *caps); };
  sink->propose_allocation = [](GstBaseSink* base, GstQuery* query) {
    return sink_call<&Sink::propose_allocation>(base, query);
  };
  sink->get_caps = [](GstBaseSink*, GstCaps* offered) {
    return offered != nullptr ? shaped_first(*offered).release() : gst_caps_new_any();
  };
  sink->event = take_sink_event;
  sink->render = [](GstBaseSink* base, GstBuffer* buffer) {
    return guarded(base, GST_FLOW_ERROR, [&] { return SinkElement::of(base).render(*buffer); });
  };
  sink->unlock = [](GstBaseSink* base) -> gboolean {
    SinkElement::of(base).unlocked = true;
    return TRUE;
  };
  sink->unlock_stop = [](GstBaseSink* base) -> gboolean {
    SinkElement::of(base).unlocked = false;
    return TRUE;
  };
}

}  // namespace

GType sink_type() {
  static const GType type =
      g_type_register_static_simple(gst_base_sink_get_type(), "GstFramecastSink", sizeof(GstBaseSinkClass),
                                    init_sink_class, sizeof(SinkElement), SinkElement::init, {});
  return type;
}

}  // namespace framecast::gst
