#pragma once

#include "framecast/publisher.hpp"

namespace framecast::pipeline {

/// The options, for frames of this description.
inline PublisherOptions describing(PublisherOptions options, const Description& description) {
  options.shape = description.shape;
  options.dtype = description.dtype;
  options.strides = description.strides;
  options.format = description.format;
  options.frame_bytes = description.frame_bytes;
  options.control_bytes = description.control_bytes;
  options.attributes = description.attributes;
  return options;
}

}  // namespace framecast::pipeline
