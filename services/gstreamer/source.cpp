// framecastsrc.
#include <gst/base/gstpushsrc.h>

#include <array>
#include <cstring>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "gstreamer/caps.hpp"

namespace framecast::gst {
namespace {

constexpr guint kCarriedFlags = GST_BUFFER_FLAG_DISCONT | GST_BUFFER_FLAG_CORRUPTED | GST_BUFFER_FLAG_MARKER |
                                GST_BUFFER_FLAG_HEADER | GST_BUFFER_FLAG_GAP | GST_BUFFER_FLAG_DROPPABLE |
                                GST_BUFFER_FLAG_DELTA_UNIT | GST_BUFFER_FLAG_DECODE_ONLY |
                                ~(guint{GST_BUFFER_FLAG_LAST} - 1);

/// A frame that the elements after the source hold.
struct LentFrame {
  Frame frame;
  std::shared_ptr<void> count;
};

Owned<GstBuffer> in_usual_layout(Owned<GstBuffer> buffer, GstVideoInfo real, const GstCaps& caps) {
  GstVideoInfo usual;
  gst_video_info_from_caps(&usual, &caps);
  Owned<GstBuffer> copy(gst_buffer_new_allocate(nullptr, usual.size, nullptr));
  real.size = gst_buffer_get_size(buffer.get());  // Its last row may lack its padding.
  GstVideoFrame from;
  GstVideoFrame to;
  engine::refuse_if(gst_video_frame_map(&from, &real, buffer.get(), GST_MAP_READ) == 0 ||
                        gst_video_frame_map(&to, &usual, copy.get(), GST_MAP_WRITE) == 0,
                    "a frame cannot be mapped");
  gst_video_frame_copy(&to, &from);
  gst_video_frame_unmap(&to);
  gst_video_frame_unmap(&from);
  return copy;
}

class Source {
 public:
  explicit Source(GstPushSrc* push) : base_(&push->parent) {
    gst_base_src_set_format(base_, GST_FORMAT_TIME);
  }

  void start() {
    subscriber_ = Client::connect({.control = text_property(base_, "control")})
                      .subscriber(stream_of(base_),
                                  {.delivery = static_cast<Delivery>(property<int>(base_, "delivery")),
                                   .persistent = property<gboolean>(base_, "persistent") != 0});
    run_ = {};
  }

  void stop() {
    subscriber_.reset();
    log_copies(base_, run_.frames, run_.copied);
  }

  GstFlowReturn create(GstBuffer*& buffer) {
    while (!unlocked && subscriber_) {
      Result<Item> item = subscriber_->receive(kWaitSlice);
      if (item.outcome() == Outcome::timed_out) continue;
      if (!item && property<gboolean>(base_, "persistent") != 0) {
        if (item.outcome() == Outcome::failed) tell(base_, GST_MESSAGE_WARNING, item.message());
      } else if (item.outcome() == Outcome::ended) {
        return GST_FLOW_EOS;
      } else if (const auto* event = std::get_if<Event>(&*item)) {
        note(*event);
      } else {
        buffer = buffer_of(std::get<Frame>(std::move(*item))).release();
        return GST_FLOW_OK;
      }
    }
    return GST_FLOW_FLUSHING;
  }

  Properties properties;
  std::atomic<bool> unlocked = false;

 private:
  /// From one start to the next.
  struct Run {
    std::optional<Description> description{};
    Owned<GstCaps> caps{};
    std::optional<GstVideoInfo> layout{};
    std::size_t least_bytes = 0;
    std::size_t most_lent = limits::kSlots;
    bool broken = false;
    std::optional<std::chrono::nanoseconds> first_capture{};
    std::optional<std::uint64_t> epoch{};
    GstClockTime last_time = GST_CLOCK_TIME_NONE;
    std::uint64_t frames = 0;
    std::uint64_t copied = 0;
  };

  void note(const Event& event) {
    if (event.kind == Event::Kind::joined) run_.most_lent = std::min(run_.most_lent, event.slots / 2);
    if (event.kind != Event::Kind::missed) return;
    run_.broken = true;
    if (event.missed.lost()) {
      tell(base_, GST_MESSAGE_WARNING,
           fmt::format("{} frames of {} were lost ({})", event.missed.count, event.stream_name,
                       to_string(event.missed.cause)));
    }
  }

  void describe(const Description& description) {
    run_.description = description;
    run_.caps = caps_of(description);
    run_.layout = unusual_layout(description, *run_.caps);
    run_.least_bytes = description_of(*run_.caps).frame_bytes;
    if (run_.layout)
      run_.least_bytes =
          std::max(control::extent_bytes(description), description.strides.empty() ? run_.layout->size : 0);
    if (gst_base_src_set_caps(base_, run_.caps.get()) != 0) return;
    engine::fail(ErrorCode::conflict,
                 "the next element does not take frames of {}; put videoconvert before it",
                 to_string(description));
  }

  // Elements that keep many frames, as an encoder or a queue does, get copies. Otherwise they would stop the
  // publisher.
  Owned<GstBuffer> buffer_of(Frame frame) {
    if (run_.description != frame.description()) describe(frame.description());
    const std::size_t bytes = frame.size();
    if (bytes < run_.least_bytes)
      engine::fail(ErrorCode::conflict, "frame {} has {} B, and its picture needs {}", frame.index(), bytes,
                   run_.least_bytes);
    const BufferFacts facts = facts_of(frame);
    follow_time(frame.epoch(), std::min(facts.pts, facts.dts));
    const std::uint64_t index = frame.index();
    void* data = const_cast<void*>(frame.data());
    Owned<GstBuffer> buffer(bytes == 0 ? gst_buffer_new()
                                       : gst_buffer_new_wrapped_full(
                                             GST_MEMORY_FLAG_READONLY, data, bytes, 0, bytes,
                                             new LentFrame{std::move(frame), lent_},
                                             [](gpointer lent) { delete static_cast<LentFrame*>(lent); }));
    const bool crowded = std::cmp_greater(lent_.use_count() - 1, run_.most_lent);
    if (run_.layout) {
      buffer = in_usual_layout(std::move(buffer), *run_.layout, *run_.caps);
    } else if (crowded) {
      buffer.reset(gst_buffer_copy_deep(buffer.get()));
    }
    run_.copied += run_.layout || crowded ? 1 : 0;
    ++run_.frames;
    buffer->pts = facts.pts;
    buffer->dts = facts.dts;
    buffer->duration = facts.duration;
    buffer->offset = index;
    buffer->mini_object.flags |= static_cast<guint>(facts.flags) & kCarriedFlags;
    if (std::exchange(run_.broken, false)) buffer->mini_object.flags |= GST_BUFFER_FLAG_DISCONT;
    return buffer;
  }

  BufferFacts facts_of(const Frame& frame) {
    BufferFacts facts{0, GST_CLOCK_TIME_NONE, GST_CLOCK_TIME_NONE, 0};
    if (frame.control().size() == sizeof facts && frame.description().attributes.contains(kCapsAttribute)) {
      std::memcpy(&facts, frame.control().data(), sizeof facts);
    } else {
      run_.first_capture = std::min(run_.first_capture.value_or(frame.capture_time()), frame.capture_time());
      facts.pts = static_cast<std::uint64_t>((frame.capture_time() - *run_.first_capture).count());
    }
    return facts;
  }

  // Timestamps stay as they were. A segment makes the first of them, and that of a run that starts over, due
  // at once.
  void follow_time(std::uint64_t epoch, GstClockTime time) {
    if (time == GST_CLOCK_TIME_NONE) return;
    const bool first = run_.last_time == GST_CLOCK_TIME_NONE;
    const bool restarted = std::exchange(run_.epoch, epoch) != epoch && time < run_.last_time;
    if (first || restarted) {
      GstSegment segment;
      gst_segment_init(&segment, GST_FORMAT_TIME);
      if (!first)
        segment.base = gst_segment_to_running_time(&base_->segment, GST_FORMAT_TIME,
                                                   std::max(run_.last_time, base_->segment.start));
      segment.start = segment.position = segment.time = time;
      gst_base_src_new_segment(base_, &segment);
    }
    run_.last_time = time;
  }

  GstBaseSrc* base_;
  std::optional<Subscriber> subscriber_;
  std::shared_ptr<void> lent_ = std::make_shared<char>();  // Each lent frame shares it.
  Run run_;
};
using SourceElement = Instance<GstPushSrc, Source>;

template <void (Source::*Member)()>
gboolean source_call(GstBaseSrc* base) {
  return guarded(base, FALSE, [&] {
    (SourceElement::of(base).*Member)();
    return TRUE;
  });
}

GType delivery_type() {
  static const std::array<GEnumValue, 4> values{
      {{static_cast<int>(Delivery::lossless), "Every frame", "lossless"},
       {static_cast<int>(Delivery::best_effort), "Those that come in time", "best-effort"},
       {static_cast<int>(Delivery::latest), "The newest", "latest"},
       {}}};
  return g_enum_register_static("GstFramecastDelivery", values.data());
}

void init_source_class(gpointer kind, gpointer /*data*/) {
  Properties::install<SourceElement>(
      static_cast<GObjectClass*>(kind),
      {g_param_spec_enum("delivery", "Delivery", "Which frames to get", delivery_type(), 0,
                         Properties::kFlags),
       g_param_spec_boolean("persistent", "Persistent", "Wait for the next run when the stream ends", FALSE,
                            Properties::kFlags)});
  auto* element = static_cast<GstElementClass*>(kind);
  gst_element_class_set_static_metadata(element, "Framecast source", "Source/Network",
                                        "Receives a Framecast stream", "Framecast maintainers");
  add_any_pad(element, "src", GST_PAD_SRC);
  auto* source = static_cast<GstBaseSrcClass*>(kind);
  source->start = source_call<&Source::start>;
  source->stop = source_call<&Source::stop>;
  source->negotiate = [](GstBaseSrc*) -> gboolean { return TRUE; };  // The first frame brings the caps.
  source->unlock = [](GstBaseSrc* base) -> gboolean {
    SourceElement::of(base).unlocked = true;
    return TRUE;
  };
  source->unlock_stop = [](GstBaseSrc* base) -> gboolean {
    SourceElement::of(base).unlocked = false;
    return TRUE;
  };
  static_cast<GstPushSrcClass*>(kind)->create = [](GstPushSrc* push, GstBuffer** buffer) {
    return guarded(push, GST_FLOW_ERROR, [&] { return SourceElement::of(push).create(*buffer); });
  };
}

}  // namespace

GType source_type() {
  static const GType type =
      g_type_register_static_simple(gst_push_src_get_type(), "GstFramecastSrc", sizeof(GstPushSrcClass),
                                    init_source_class, sizeof(SourceElement), SourceElement::init, {});
  return type;
}

}  // namespace framecast::gst
