// The two things that can watch a thread's ops: a trace, which collects them into a graph instead
// of running them, and tapes, which remember them for gradients.
#pragma once

#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "core/graph.h"

namespace gpuops {

class Tape;

// Active on its thread from construction to destruction. It hides the traces and tapes around it.
class Trace {
 public:
  struct Result {
    Graph graph;
    // Arrays from outside that the ops used. They are the graph's last inputs.
    Arrays captures;
  };

  Trace();
  Trace(const Trace&) = delete;
  ~Trace();

  static Trace* current();

  Array add_input(const TensorType& type);
  Arrays add_node(OpPointer op, const Arrays& inputs, std::span<const TensorType> results,
                  std::string_view algorithm);
  Result finish(const Arrays& outputs);

 private:
  ValueId value_of(const Array& array);

  const int64_t id_;
  Trace* const outer_;
  std::vector<Tape*> outer_tapes_;
  Result result_;
  std::unordered_map<const void*, ValueId> captured_;
};

class Tape {
 public:
  struct Record {
    OpPointer op;
    Arrays inputs;
    Arrays outputs;
  };

  // Makes a tape listen to its thread for the life of this object.
  class Recording {
   public:
    explicit Recording(Tape& tape);
    Recording(const Recording&) = delete;
    ~Recording();

   private:
    std::shared_ptr<const std::thread::id> thread_ =
        std::make_shared<std::thread::id>(std::this_thread::get_id());
  };

  static bool any_recording();
  // This thread, until its outermost tape stops recording.
  static std::weak_ptr<const std::thread::id> recording_thread();
  // Whether some recording tape will want a gradient to flow through `array`.
  static bool any_tracks(const Array& array);
  static void record_on_all(const OpPointer& op, const Arrays& inputs, const Arrays& outputs);

  // A stand-in for `array`, whose gradient this tape can then give.
  Array watch(const Array& array);
  bool tracks(const Array& array) const { return tracked_.contains(array.identity()); }
  const Arrays& watched() const { return watched_; }
  const std::vector<Record>& records() const { return records_; }

 private:
  std::weak_ptr<const std::thread::id> thread_;
  Arrays watched_;
  std::vector<Record> records_;
  std::unordered_set<const void*> tracked_;  // Kept alive by the two lists above.
};

}  // namespace gpuops
