#pragma once

#include "control/control.hpp"
#include "framecast/core/stream_info.hpp"

namespace framecast::control {

/// The tree that this publisher of the stream has reported, with each parent before its children.
inline std::vector<TreePlace> tree_of(const Stream& stream, const Member& publisher) {
  const std::map<MemberId, MemberId>& forwarders = publisher.counters.forwarders;
  if (forwarders.empty()) return {};
  std::map<MemberId, std::size_t> indices;
  for (std::size_t index = 0; index < stream.subscribers.size(); ++index)
    indices.emplace(stream.subscribers[index].id, index);
  std::map<MemberId, std::vector<std::size_t>> children;
  for (const auto& [child, parent] : forwarders) {
    if (indices.contains(child) && indices.contains(parent)) children[parent].push_back(indices.at(child));
  }
  std::vector<TreePlace> waiting;
  for (const auto& [parent, below] : children) {
    const auto above = forwarders.find(parent);
    if (above == forwarders.end() || !indices.contains(above->second))
      waiting.push_back({indices.at(parent), 0});
  }
  std::vector<TreePlace> tree;
  while (!waiting.empty()) {
    const TreePlace place = tree.emplace_back(waiting.back());
    waiting.pop_back();
    for (const std::size_t child : children[stream.subscribers[place.subscriber].id])
      waiting.push_back({child, place.depth + 1});
  }
  return tree;
}

}  // namespace framecast::control
