// The ops that can be computed in more than one way, and the record of which way is fastest.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace gpuops {

// One kind for each member of cuDNN's algorithm union.
enum class AlgorithmKind { ConvForward, ConvBackwardData, ConvBackwardFilter, Rnn, CtcLoss };

const char* name_of(AlgorithmKind kind);

struct Algorithm {
  AlgorithmKind kind;
  std::string name;
  std::string backend;
  bool deterministic = true;
  bool is_trusted = true;  // If not, it runs only when it is asked for by name.
};

// The measured best algorithm, by (Backend::identity, problem). Shared by the whole process.
namespace tuning {

using Table = std::map<std::pair<std::string, std::string>, std::string>;

std::optional<std::string> find(const std::string& device, const std::string& problem);
bool is_empty();
void record(const Table& entries);
Table snapshot();
void clear();

}  // namespace tuning
}  // namespace gpuops
