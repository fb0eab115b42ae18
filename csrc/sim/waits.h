// Which of a wave's memory operations its s_waitcnt instructions have proved complete.
//
// The simulator moves data at once. What it tracks is whether the hardware is bound to have done so.
#pragma once

#include <optional>

#include "sim/support.h"

namespace tr8::sim {

// vmcnt counts the first two and lgkmcnt the others. Only kVector and kLds complete in the order of issue.
enum class Queue : u8 { kVector, kFlat, kLds, kScalar };

constexpr bool is_ordered(Queue queue) { return queue == Queue::kVector || queue == Queue::kLds; }
constexpr const char* counter_name(Queue queue) { return queue <= Queue::kFlat ? "vmcnt" : "lgkmcnt"; }

// An operation's place in its queue, from 1. The default stands for no operation.
struct Ticket {
  Queue queue = Queue::kScalar;
  u32 number = 0;
};

class Waits {
 public:
  Ticket issue(Queue queue) { return {queue, ++progress(queue).issued}; }
  bool is_complete(Ticket ticket) const { return ticket.number <= queues_[static_cast<u8>(ticket.queue)].complete; }

  void wait(std::optional<unsigned> vmcnt, std::optional<unsigned> lgkmcnt) {
    if (vmcnt) wait_for(*vmcnt, Queue::kVector, Queue::kFlat);
    if (lgkmcnt) wait_for(*lgkmcnt, Queue::kLds, Queue::kScalar);
  }

 private:
  struct Progress {
    u32 issued = 0, complete = 0;
  };

  Progress& progress(Queue queue) { return queues_[static_cast<u8>(queue)]; }

  // Those left outstanding may be the newest of the ordered queue, or any of the other one.
  void wait_for(unsigned outstanding, Queue ordered, Queue unordered) {
    Progress& queue = progress(ordered);
    if (queue.issued - queue.complete > outstanding) queue.complete = queue.issued - outstanding;
    if (outstanding == 0) progress(unordered).complete = progress(unordered).issued;
  }

  std::array<Progress, 4> queues_;
};

}  // namespace tr8::sim
