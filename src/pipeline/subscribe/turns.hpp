#pragma once

#include <algorithm>
#include <list>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// How a publisher stands in its subscriber's turns.
enum class Precedence : std::uint8_t {
  idle,     ///< If it has nothing now, it has nothing until it calls its listener.
  polled,   ///< It may have something at any time.
  first,    ///< All that is left of it comes before its successor's first word.
  inquest,  ///< The same, and it may have died, so that any newcomer may be that successor.
};

/// Which publisher a subscriber asks for its next frame or event. They take turns, so that a fast one starves
/// no other. One that had nothing is not asked again until it has news, so idle ones cost a frame nothing.
/// Only `add` allocates.
template <class Member>
class Turns : Immovable {
 public:
  void add(Member& member) {
    const auto turn = awake_.insert(awake_.end(), {&member, ++added_, &awake_});
    member.listen([this, turn] { file(turn, true); });
    file(turn, true);
  }

  /// Calls `ask` for members in their turns, until it gives something. A member that is then over leaves.
  template <class Ask>
  auto next(Ask ask) -> decltype(ask(std::declval<Member&>())) {
    bool inquest = false;
    const auto visit = [&](Place turn) {
      auto item = ask(*turn->member);
      if (turn->member->over()) {
        turn->list->erase(turn);
      } else {
        inquest = file(turn, item.has_value()) == Precedence::inquest || inquest;
      }
      return item;
    };
    for (auto turn = first_.begin(); turn != first_.end();) {
      if (auto item = visit(turn++)) return item;
    }
    for (std::size_t tries = awake_.size(); tries > 0; --tries) {
      const auto turn = awake_.begin();
      awake_.splice(awake_.end(), awake_, turn);
      if (inquest && !turn->member->announced()) continue;
      if (auto item = visit(turn)) return item;
    }
    return {};
  }

  /// For each member that is not idle.
  template <class Act>
  void for_each(Act act) const {
    for (const List* list : {&first_, &awake_}) {
      for (const Turn& turn : *list) act(*turn.member);
    }
  }

 private:
  struct Turn;
  using List = std::list<Turn>;
  using Place = typename List::iterator;
  struct Turn {
    Member* member;
    std::uint64_t number;
    List* list;
  };

  Precedence file(Place turn, bool may_have_more) {
    const Precedence precedence = turn->member->precedence();
    const bool awake = may_have_more || precedence == Precedence::polled;
    List& list = precedence >= Precedence::first ? first_ : awake ? awake_ : idle_;
    if (&list == turn->list) return precedence;
    const auto younger = [&](const Turn& other) { return other.number > turn->number; };
    list.splice(&list == &first_ ? std::ranges::find_if(list, younger) : list.end(), *turn->list, turn);
    turn->list = &list;
    return precedence;
  }

  List first_;  // Oldest first.
  List awake_;
  List idle_;
  std::uint64_t added_ = 0;
};

}  // namespace framecast::pipeline
