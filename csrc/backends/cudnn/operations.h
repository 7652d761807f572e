// A convolution problem as an operation graph of cuDNN's graph API.
#pragma once

#include "backends/cudnn/problem.h"

namespace gpuops::cudnn {

// One of the graph API's descriptors. It keeps alive those that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  std::span<const T> values) {
    GPUOPS_CALL(cudnnBackendSetAttribute, get(), name, type, std::ssize(values), values.data());
    return *this;
  }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::span<const T>(&value, 1));
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const Dims& values);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others);
  Descriptor& finalize();

  int64_t get_integer(cudnnBackendAttributeName_t name) const;

  template <class Note>
  std::vector<Note> get_notes(cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type) const {
    // A later cuDNN may know more of them than these headers do.
    int64_t count = 0;
    GPUOPS_CALL(cudnnBackendGetAttribute, get(), name, type, 0, &count, nullptr);
    std::vector<Note> notes(count);
    if (count > 0) {
      GPUOPS_CALL(cudnnBackendGetAttribute, get(), name, type, std::ssize(notes), &count,
                  notes.data());
    }
    notes.resize(count);
    return notes;
  }

  // At most `most` descriptors of `type`, which cuDNN fills in.
  std::vector<Descriptor> get(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                              int64_t most) const;

 private:
  std::vector<Descriptor> kept_;
  std::shared_ptr<void> handle_;
};

// The ids of a problem's arrays in its graph.
enum ArrayId : int64_t { kFirst = 1, kSecond, kResult, kThird };

Descriptor operation_graph(Context& context, const ConvProblem& problem);

}  // namespace gpuops::cudnn
