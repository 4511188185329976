#include "gstreamer/element.hpp"

namespace framecast::gst {
namespace {

gboolean register_elements(GstPlugin* plugin) {
  log_category();
  return gst_element_register(plugin, "framecastsink", GST_RANK_NONE, sink_type()) &
         gst_element_register(plugin, "framecastsrc", GST_RANK_NONE, source_type());
}

}  // namespace

GstDebugCategory* log_category() {
  static GstDebugCategory* const category = _gst_debug_category_new("framecast", 0, "Framecast's elements");
  return category;
}

}  // namespace framecast::gst

#define PACKAGE "framecast"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, framecast,
                  "Broadcasts sensor frames from one GPU to many", framecast::gst::register_elements,
                  FRAMECAST_VERSION, "Apache 2.0", "Framecast", "Unknown package origin")
