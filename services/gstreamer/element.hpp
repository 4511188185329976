#pragma once

// What the two elements share: a GObject whose state and behaviour are a C++ object's.

#include <gst/gst.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "framecast/framecast.hpp"

namespace framecast::gst {

GType sink_type();
GType source_type();
GstDebugCategory* log_category();

/// A blocked element looks this often whether it must stop.
inline constexpr Timeout kWaitSlice = std::chrono::milliseconds(50);

struct Unref {
  void operator()(void* object) const { gst_mini_object_unref(static_cast<GstMiniObject*>(object)); }
};
template <class T>
using Owned = std::unique_ptr<T, Unref>;

/// The instance struct. `State` has a constructor from the parent, and its `properties`.
template <class Parent, class State>
struct Instance {
  Parent parent;
  State* state;

  static State& of(void* object) { return *static_cast<Instance*>(object)->state; }

  static void init(GTypeInstance* instance, gpointer /*kind*/) {
    auto* self = reinterpret_cast<Instance*>(instance);
    self->state = new State(&self->parent);
    g_object_set_data_full(reinterpret_cast<GObject*>(instance), "framecast-state", self->state,
                           [](gpointer state) { delete static_cast<State*>(state); });
  }
};

/// An element's properties, which it reads when it starts.
class Properties {
 public:
  static constexpr auto kFlags =
      static_cast<GParamFlags>(G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY);

  /// With those that both elements have.
  template <class Element>
  static void install(GObjectClass* kind, std::vector<GParamSpec*> specs) {
    kind->set_property = [](GObject* object, guint, const GValue* value, GParamSpec* spec) {
      Properties& self = Element::of(object).properties;
      const std::lock_guard lock(self.mutex_);
      gst_structure_set_value(self.values_.get(), spec->name, value);
    };
    kind->get_property = [](GObject* object, guint, GValue* value, GParamSpec* spec) {
      Properties& self = Element::of(object).properties;
      const std::lock_guard lock(self.mutex_);
      const GValue* set = gst_structure_get_value(self.values_.get(), spec->name);
      g_value_copy(set != nullptr ? set : g_param_spec_get_default_value(spec), value);
    };
    specs.push_back(
        g_param_spec_string("stream", "Stream", "The stream's name, such as camera/front", nullptr, kFlags));
    specs.push_back(g_param_spec_string(
        "control", "Control", "The daemon (default: $FRAMECAST_CONTROL, or none)", nullptr, kFlags));
    guint id = 0;
    for (GParamSpec* spec : specs) g_object_class_install_property(kind, ++id, spec);
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<GstStructure, void (*)(GstStructure*)> values_{gst_structure_new_empty("properties"),
                                                                 gst_structure_free};
};

template <class Value>
Value property(void* element, const char* name) {
  Value value{};
  g_object_get(element, name, &value, nullptr);
  return value;
}

inline std::string text_property(void* element, const char* name) {
  const std::unique_ptr<gchar, void (*)(gpointer)> text(property<gchar*>(element, name), g_free);
  return text ? text.get() : "";
}

inline std::string stream_of(void* element) {
  const std::string stream = text_property(element, "stream");
  if (stream.empty()) throw Error(ErrorCode::invalid_argument, "it has no stream; give it stream=NAME");
  return stream;
}

inline void tell(void* element, GstMessageType type, const std::string& text) {
  gst_element_message_full(static_cast<GstElement*>(element), type, GST_RESOURCE_ERROR,
                           GST_RESOURCE_ERROR_FAILED, g_strdup(text.c_str()), nullptr, __FILE__, __func__,
                           __LINE__);
}

inline void log_copies(void* element, std::uint64_t frames, std::uint64_t copied) {
  gst_debug_log(log_category(), GST_LEVEL_INFO, __FILE__, __func__, __LINE__, static_cast<GObject*>(element),
                "%s", (std::to_string(frames) + " frames, " + std::to_string(copied) + " copied").c_str());
}

/// No exception may pass into GStreamer. One becomes the element's error, and the result `failure`.
template <class Value, class Call>
Value guarded(void* element, Value failure, Call call) try {
  return call();
} catch (const std::exception& error) {
  tell(element, GST_MESSAGE_ERROR, error.what());
  return failure;
}

inline bool is_flushing(const GstPad& pad) {
  return (__atomic_load_n(&pad.object.flags, __ATOMIC_RELAXED) & GST_PAD_FLAG_FLUSHING) != 0;
}

inline void add_any_pad(GstElementClass* kind, const char* name, GstPadDirection direction) {
  const Owned<GstCaps> any(gst_caps_new_any());
  gst_element_class_add_pad_template(kind, gst_pad_template_new(name, direction, GST_PAD_ALWAYS, any.get()));
}

}  // namespace framecast::gst
