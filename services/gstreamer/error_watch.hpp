#pragma once

#include "gstreamer/element.hpp"

namespace framecast::gst {

/// Keeps the first error of the pipeline that an element is in. A source that fails sends the end of the
/// stream, as one that succeeds does, so only this tells them apart. Thread-safe.
class ErrorWatch {
 public:
  explicit ErrorWatch(GstElement* element) {
    GstObject* top = &element->object;
    while (top->parent != nullptr) top = top->parent;
    bus_ = gst_element_get_bus(reinterpret_cast<GstElement*>(top));
    if (bus_ == nullptr) return;
    gst_bus_enable_sync_message_emission(bus_);
    handler_ = g_signal_connect_data(
        bus_, "sync-message::error", reinterpret_cast<GCallback>(&hear), new std::shared_ptr(first_),
        [](gpointer first, GClosure*) { delete static_cast<std::shared_ptr<First>*>(first); }, {});
  }
  ErrorWatch(const ErrorWatch&) = delete;
  ErrorWatch& operator=(const ErrorWatch&) = delete;
  ~ErrorWatch() {
    if (bus_ == nullptr) return;
    g_signal_handler_disconnect(bus_, handler_);
    gst_bus_disable_sync_message_emission(bus_);
    gst_object_unref(bus_);
  }

  /// Empty if there has been none.
  [[nodiscard]] std::string error() const {
    const std::lock_guard lock(first_->mutex);
    return first_->text;
  }

 private:
  struct First {
    std::mutex mutex;
    std::string text;
  };

  static void hear(GstBus* /*bus*/, GstMessage* message, const std::shared_ptr<First>* first) {
    GError* error = nullptr;
    gst_message_parse_error(message, &error, nullptr);
    const std::lock_guard lock((*first)->mutex);
    if ((*first)->text.empty())
      (*first)->text = std::string("its GStreamer pipeline failed: ") + error->message;
    g_error_free(error);
  }

  std::shared_ptr<First> first_ = std::make_shared<First>();
  GstBus* bus_ = nullptr;
  gulong handler_ = 0;
};

}  // namespace framecast::gst
