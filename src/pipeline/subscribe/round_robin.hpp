#pragma once

#include <algorithm>
#include <list>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// When a subscriber should ask a publisher for more.
enum class Precedence : std::uint8_t {
  idle,      ///< If it has nothing now, it has nothing until it calls its listener.
  polled,    ///< It may have something at any time.
  first,     ///< All that is left of it comes before its successor's first word.
  in_doubt,  ///< The same, and it may have died, so that any newcomer may be that successor.
};

/// Which publisher a subscriber asks for its next frame or event. They take turns, so that a fast one starves
/// no other. One that had nothing is not asked again until it has news, so idle ones cost a frame nothing.
/// Only `add` allocates.
template <class Member>
class RoundRobin : Immovable {
 public:
  void add(Member& member) {
    const auto entry = awake_.insert(awake_.end(), {&member, ++added_, &awake_});
    member.listen([this, entry] { requeue(entry, true); });
    requeue(entry, true);
  }

  /// Calls `ask` for members in their turns, until it gives something. A member that is then over leaves.
  template <class Ask>
  auto next(Ask ask) -> decltype(ask(std::declval<Member&>())) {
    bool in_doubt = false;
    const auto visit = [&](Place entry) {
      auto item = ask(*entry->member);
      if (entry->member->over()) {
        entry->list->erase(entry);
      } else {
        in_doubt = requeue(entry, item.has_value()) == Precedence::in_doubt || in_doubt;
      }
      return item;
    };
    for (auto entry = first_.begin(); entry != first_.end();) {
      if (auto item = visit(entry++)) return item;
    }
    for (std::size_t tries = awake_.size(); tries > 0; --tries) {
      const auto entry = awake_.begin();
      awake_.splice(awake_.end(), awake_, entry);
      if (in_doubt && !entry->member->announced()) continue;
      if (auto item = visit(entry)) return item;
    }
    return {};
  }

  /// For each member that is not idle.
  template <class Act>
  void for_each(Act act) const {
    for (const List* list : {&first_, &awake_}) {
      for (const Entry& entry : *list) act(*entry.member);
    }
  }

 private:
  struct Entry;
  using List = std::list<Entry>;
  using Place = typename List::iterator;
  struct Entry {
    Member* member;
    std::uint64_t number;
    List* list;
  };

  Precedence requeue(Place entry, bool may_have_more) {
    const Precedence precedence = entry->member->precedence();
    const bool awake = may_have_more || precedence == Precedence::polled;
    List& list = precedence >= Precedence::first ? first_ : awake ? awake_ : idle_;
    if (&list == entry->list) return precedence;
    const auto younger = [&](const Entry& other) { return other.number > entry->number; };
    list.splice(&list == &first_ ? std::ranges::find_if(list, younger) : list.end(), *entry->list, entry);
    entry->list = &list;
    return precedence;
  }

  List first_;  // Oldest first.
  List awake_;
  List idle_;
  std::uint64_t added_ = 0;
};

}  // namespace framecast::pipeline
