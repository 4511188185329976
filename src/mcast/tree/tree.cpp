#include "mcast/tree/tree.hpp"

#include "mcast/tree/holders.hpp"

namespace framecast::mcast {
namespace {

using std::chrono::milliseconds;

constexpr Duration kReviewEvery = milliseconds(20);
// Heartbeats have the publisher review more often than this, unless its own process is stopped.
constexpr Duration kLongestSleep = kIdleHeartbeat + milliseconds(100);
constexpr Duration kAnswerLimit = milliseconds(300);
// Most subscribers have found their new parent by then, and cost the publisher's link nothing.
constexpr Duration kAttachGrace = milliseconds(50);
constexpr Duration kAttachLimit = milliseconds(1500);
constexpr Duration kLeaveLimit = std::chrono::seconds(5);
// After so many parents in a row, the fault is more likely the child's.
constexpr unsigned kMaxFailedParents = 2;

Tier tier_of(const Peer& peer) {
  if (peer.guest()) return Tier::guest;
  return peer.lossy() ? Tier::lossy : Tier::lossless;
}

bool is_attached(const Branch& branch) {
  return branch.node.parent != kEveryone &&
         branch.report.value_or(TreeReport()).attached == branch.assignment;
}

bool may_forward(const Branch& branch, Time now) {
  return branch.report.value_or(TreeReport()).port != 0 && !branch.on_children.holds(now);
}

}  // namespace

void Tree::on_report(Peer& peer, const TreeReport& report, Time now) {
  Branch& branch = *peer.branch;
  if (!branch.report) branch.node = {peer.id, port_.host_of(peer.id), tier_of(peer)};
  branch.report = report;
  // Many may attach at once, so only what cannot wait has a review of its own.
  if (!branch.placed || branch.fed) review_at_ = std::min(review_at_, now);
}

Time Tree::review(Time now) {
  if (now < review_at_) return review_at_;
  const bool paused = now - std::exchange(reviewed_at_, now) > kLongestSleep;
  if (call_roll(paused, now)) reshape(now);
  if (relieve(now)) reshape(now);
  const Lane& lane = lanes_.shared();
  bool busy = lane.next().lane_sequence < lane.head();
  for (Peer* peer : members_) busy = tend(*peer, now) || busy;
  if (!lane.follows()) outrun_holders(members_, lane, !any_own_lane(), now);
  // With nothing to wait for, the next frame or heartbeat brings a review.
  busy = busy && !members_.empty();
  review_at_ = busy ? now + kReviewEvery : Time();
  return busy ? review_at_ : kNever;
}

// Returns whether the tree needs a new shape.
bool Tree::call_roll(bool paused, Time now) {
  bool changed = false;
  for (auto& [id, peer] : lanes_.peers()) {
    if (!peer.branch) continue;
    Branch& branch = *peer.branch;
    if (paused && !branch.absent && branch.asked_at != kNever) branch.asked_at = now;
    if (paused && branch.unattached_since != kNever) branch.unattached_since = now;
    if (now >= branch.leaves_by) branch.leaves_by = kNever;
    const bool absent =
        !peer.connected || (branch.asked_at != kNever && now - branch.asked_at >= kAnswerLimit);
    if (std::exchange(branch.absent, absent) && !absent)
      branch.outrun = !peer.lossy() && !peer.lane->follows();
    const bool present = peer.reader != nullptr && branch.report && !absent;
    if (std::exchange(branch.placed, present) != present && present) {
      order_.push_back(branch.node);
      branch.node.parent = id;  // Whatever it is given is then news.
      changed = true;
    }
    changed = changed || (present && (branch.node.forwards != may_forward(branch, now) ||
                                      branch.node.rooted != branch.on_parents.holds(now)));
  }
  for (std::size_t place = order_.size(); place-- > 0;) {
    const auto found = lanes_.peers().find(order_[place].id);
    if (found != lanes_.peers().end() && found->second.branch->placed) continue;
    drop_from_order(TreeNode(order_[place]));
    changed = true;
  }
  return changed;
}

// In a binary tree, to close the gap would give all later nodes new parents. So the last one fills it.
void Tree::drop_from_order(const TreeNode& leaver) {
  auto gap = std::ranges::find(order_, leaver.id, &TreeNode::id);
  for (auto last = order_.end(); !chain_ && --last != gap;) {
    if (last->tier != leaver.tier || peer_of(last->id).branch->demoted) continue;
    *gap = *last;
    gap = last;
    break;
  }
  order_.erase(gap);
}

void Tree::demote(Peer& peer) {
  drop_from_order(peer.branch->node);
  order_.push_back(peer.branch->node);
  peer.branch->demoted = true;
}

void Tree::reshape(Time now) {
  std::vector<TreeNode> nodes = order_;
  for (TreeNode& node : nodes) {
    const Branch& branch = *peer_of(node.id).branch;
    node.forwards = may_forward(branch, now);
    node.rooted = branch.on_parents.holds(now);
  }
  chain_ = shape_tree(nodes);
  const bool company_changed = (members_.size() == 1) != (nodes.size() == 1);
  members_.clear();
  for (const TreeNode& node : nodes) {
    Peer& peer = *members_.emplace_back(&peer_of(node.id));
    Branch& branch = *peer.branch;
    if (std::exchange(branch.node, node).parent == node.parent && !company_changed) continue;
    ++branch.assignment;
    branch.told = false;
    branch.unattached_since = kNever;
  }
  bottlenecks_.start_afresh();
}

// Returns whether it waits for anything of this subscriber.
bool Tree::tend(Peer& peer, Time now) {
  Branch& branch = *peer.branch;
  Peer* parent = branch.node.parent != kEveryone ? &peer_of(branch.node.parent) : nullptr;
  if (!branch.told) {
    const TreeReport offer = parent != nullptr ? parent->branch->report.value_or(TreeReport()) : TreeReport();
    const HostAddress host = parent != nullptr ? parent->branch->node.host : HostAddress();
    branch.told = membership_.tell(peer.id, Parent{branch.assignment, host, offer.port, offer.pass,
                                                   static_cast<std::uint8_t>(members_.size() == 1)});
  }
  const bool attached = parent != nullptr && is_attached(branch);
  branch.forwarder = attached ? parent->interest.subscriber : 0;
  if (parent == nullptr || attached) {
    if (attached) branch.failed_parents = 0;
    branch.unattached_since = kNever;
    feed(peer, !attached);
    return !branch.told || branch.asked_at != kNever || branch.next_packet != peer.lane->next_packet();
  }
  branch.unattached_since = std::min(branch.unattached_since, now);
  if (now - branch.unattached_since >= kAttachGrace) feed(peer, true);
  if (now - branch.unattached_since >= kAttachLimit) {
    parent->branch->on_children.impose(now);
    if (++branch.failed_parents >= kMaxFailedParents) branch.on_parents.impose(now);
  }
  return true;
}

void Tree::feed(Peer& peer, bool directly) {
  if (std::exchange(peer.branch->fed, directly) == directly) return;
  port_.feed(peer.id, directly ? std::optional(peer.branch->next_packet) : std::nullopt);
}

// Of a lossless subscriber, which costs the publisher a whole copy.
bool Tree::any_own_lane() const {
  return std::ranges::any_of(lanes_.peers(), [](const auto& entry) {
    const Peer& peer = entry.second;
    const bool leaving = peer.branch && peer.branch->leaves_by != kNever;
    return (peer.own || leaving) && peer.interest.delivery == Delivery::lossless;
  });
}

// Returns whether the tree needs a new shape.
bool Tree::relieve(Time now) {
  edges_.clear();
  for (Peer* peer : members_) {
    const Branch& branch = *peer->branch;
    if (branch.counts())
      edges_.push_back({is_attached(branch) ? &peer_of(branch.node.parent) : nullptr, peer});
  }
  const std::optional<Bottlenecks::Finding> finding =
      bottlenecks_.look(edges_, lanes_.shared().next_packet(), now);
  if (!finding) return false;
  Peer& peer = *finding->peer;
  using Kind = Bottlenecks::Finding::Kind;
  if (finding->kind == Kind::unfit) peer.branch->on_children.impose(now);
  // A lossless one sets the pace in the end wherever it is, so it is worth one more copy at most.
  const auto is_outrun = [&](const Peer* other) { return other != &peer && other->branch->outrun; };
  const bool affordable = peer.lossy() || (!any_own_lane() && std::ranges::none_of(members_, is_outrun));
  if (finding->kind == Kind::slow && affordable && membership_.tell(peer.id, ChangeLane{0}))
    peer.branch->leaves_by = now + kLeaveLimit;
  demote(peer);
  return true;
}

}  // namespace framecast::mcast
