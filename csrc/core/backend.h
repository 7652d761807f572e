// The whole contract between the core and a device.
//
// A device may work through a queue, and its memory need not be addressable by the host. Work runs
// in the order in which it was submitted, and only `download` and `synchronize` wait for it, so a
// back end must keep a buffer's memory out of other use until the work that reads it is done.
// Every method may be called from several threads at once.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/graph.h"

namespace gpuops {

// Lengths, labels, scales and scalars may come from the CPU to a plan for another device, which
// checks them there and uploads what its kernels need.
struct InputLayout : Layout {
  bool is_on_host;
};

// A graph made ready for one device and one set of input layouts.
class Plan {
 public:
  virtual ~Plan() = default;

  // Submits the work. Never writes to an input. A result is new memory or a view of an input.
  virtual Tensors run(std::span<const Tensor> inputs) const = 0;
  // One line for each kernel: what it computes and why it was chosen.
  virtual std::vector<std::string> explain() const = 0;
  // The memory that a run needs besides its inputs and results.
  virtual int64_t workspace_bytes() const = 0;
};

// One instance for each device, which lives as long as the process.
class Backend {
 public:
  virtual ~Backend() = default;

  // As users write it: "cpu", "cuda:0".
  virtual std::string name() const = 0;
  // The hardware, libraries and settings that decide which algorithm is fastest.
  virtual std::string identity() const = 0;

  virtual std::shared_ptr<Buffer> allocate(int64_t bytes) = 0;
  // `source` may be reused as soon as this returns.
  virtual void upload(const void* source, const Tensor& dense_destination) = 0;
  virtual void download(const Tensor& dense_source, void* destination) = 0;
  virtual void synchronize() = 0;

  // The ways in which this device can run a node that has an algorithm kind, its default first.
  virtual std::vector<Algorithm> algorithms(const Graph& graph, const Node& node) const = 0;

  // The graph's arguments have been checked. A back end starts with `lower`, from csrc/passes,
  // which leaves only nodes that it accepts and none that is empty. It gives results the memory
  // orders of `result_orders`.
  virtual std::shared_ptr<const Plan> compile(const Graph& graph,
                                              std::span<const InputLayout> inputs) = 0;
};

// The CPU, which is always there. Its back end defines this.
Backend& host();

// The algorithm for a node: the user's choice, else the tuned one, else the device's default.
struct Choice {
  std::string algorithm;
  const char* reason;
};
Choice choose_algorithm(const Backend& device, const Graph& graph, const Node& node);

}  // namespace gpuops
