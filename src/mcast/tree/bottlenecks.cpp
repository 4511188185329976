#include "mcast/tree/bottlenecks.hpp"

namespace framecast::mcast {
namespace {

// A slow parent is found at the second look.
constexpr Duration kLookEvery = std::chrono::milliseconds(200);
constexpr Duration kUsualFor = std::chrono::seconds(30);
constexpr unsigned kMaxMoves = 4;

}  // namespace

std::optional<Bottlenecks::Finding> Bottlenecks::look(std::span<const Edge> edges, std::uint32_t lanes_next,
                                                      Time now) {
  const auto parents_next = [&](const Edge& edge) {
    return edge.parent != nullptr ? edge.parent->branch->next_packet : lanes_next;
  };
  // Each end reports its place once in a quarter of its credit, so a smaller difference may be none.
  const auto has_queue = [&](const Edge& edge) {
    return 3 * std::int64_t{distance(edge.child->branch->next_packet, parents_next(edge))} >=
           edge.child->ring_entries;
  };
  for (const Edge& edge : edges) edge.child->branch->queued = edge.child->branch->queued && has_queue(edge);
  const bool afresh = looked_at_ == kNever || now - looked_at_ > 2 * kLookEvery;
  if (!afresh && now - looked_at_ < kLookEvery) return std::nullopt;

  if (now >= usual_until_) usual_ = 0;
  if (usual_ > 0 && !afresh) usual_ = std::max(usual_, distance(lanes_next_, lanes_next));
  std::optional<Finding> finding;
  bool judged = afresh;
  for (const Edge& edge : edges) {
    Branch& child = *edge.child->branch;
    const std::int32_t packets = distance(child.next_at_look, child.next_packet);
    const bool late = distance(child.next_packet, child.parents_next_at_look) > 0;
    const bool lives = now - child.heard_at < kLookEvery;
    if (!judged && (late || child.queued) && lives && (usual_ == 0 || 2 * std::int64_t{packets} < usual_)) {
      judged = true;
      finding = judge(edge, packets, now);
    }
    child.next_at_look = child.next_packet;
    child.parents_next_at_look = parents_next(edge);
    child.queued = true;
  }
  if (!judged) moves_ = 0;
  looked_at_ = now;
  lanes_next_ = lanes_next;
  return finding;
}

std::optional<Bottlenecks::Finding> Bottlenecks::judge(const Edge& edge, std::int32_t packets, Time now) {
  const PeerId parent = edge.child->branch->node.parent;
  const bool same_parent = std::exchange(last_parent_, parent) == parent && moves_ > 0;
  const bool same_child = std::exchange(last_child_, edge.child->id) == edge.child->id && moves_ > 0;
  const bool publishers_link = same_parent && edge.parent == nullptr;
  if (++moves_ > kMaxMoves || publishers_link) {
    moves_ = 0;
    usual_ = std::max(packets, 1);
    usual_until_ = now + kUsualFor;
    // A lane of its own would skip the frames that a lossy one's link has no room for.
    if (!same_child || !edge.child->lossy()) return std::nullopt;
    return Finding{Finding::Kind::slow, edge.child};
  }
  const bool moved_before = std::exchange(moved_parent_, same_parent);
  if (same_parent) return Finding{moved_before ? Finding::Kind::unfit : Finding::Kind::suspect, edge.parent};
  return Finding{same_child ? Finding::Kind::slow : Finding::Kind::suspect, edge.child};
}

}  // namespace framecast::mcast
