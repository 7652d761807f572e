// Large elementwise passes are bound by memory. Batch norm's gradient, for one, reads x anyway, and
// from x it gets the activation's mask for less than the mask would cost to store and to load.
#include <set>

#include "ops/elementwise.h"
#include "passes/fuse.h"
#include "passes/groups.h"

namespace gpuops::passes {
namespace {

constexpr int64_t kLargeSize = 1 << 19;  // In elements. Smaller arrays stay in cache.
constexpr size_t kLongestRecipe = 12;

// A way to get a value: nodes to run, and large arrays to read that are not at hand yet.
struct Recipe {
  std::set<const Node*> nodes;
  std::set<ValueId> reads;
};

class Recomputation {
 public:
  Recomputation(const Graph& graph, std::vector<Group>& groups)
      : graph_(graph),
        groups_(groups),
        producer_(graph.types.size()),
        outside_readers_(graph.types.size()) {
    for (const Group& group : groups) {
      for (ValueId input : inputs_of(group)) {
        ++outside_readers_[input];
      }
      for (const Node* node : group.nodes) {
        producer_[node->outputs[0]] = node;
      }
    }
    for (ValueId output : graph.outputs) {
      ++outside_readers_[output];
    }
  }

  void run() {
    for (Group& group : groups_) {
      if (is_fusable(*group.nodes[0]) && group.shape.product() >= kLargeSize) {
        improve(group);
      }
    }
  }

 private:
  static std::set<ValueId> inputs_of(const Group& group) {
    std::set<ValueId> inputs;
    for (const Node* node : group.nodes) {
      inputs.insert(node->inputs.begin(), node->inputs.end());
    }
    for (const Node* node : group.nodes) {
      inputs.erase(node->outputs[0]);
    }
    return inputs;
  }

  void improve(Group& group) {
    const std::set<ValueId> inputs = inputs_of(group);
    at_hand_ = inputs;
    std::set<const Node*> recomputed;
    for (ValueId input : inputs) {
      const std::optional<Recipe> recipe = to_compute(input, group.shape, kLongestRecipe);
      // Reading another array instead still saves the write, if nothing else needs this one.
      if (recipe && recipe->reads.size() <= (outside_readers_[input] == 1 ? 1u : 0u)) {
        recomputed.insert(recipe->nodes.begin(), recipe->nodes.end());
        at_hand_.insert(recipe->reads.begin(), recipe->reads.end());
      }
    }
    group.recomputed.assign(recomputed.begin(), recomputed.end());
  }

  std::optional<Recipe> to_compute(ValueId value, const Dims& shape, size_t depth) const {
    const Node* node = producer_[value];
    if (depth == 0 || !node || !is_cheap(*node) || graph_.types[value].shape != shape) {
      return std::nullopt;
    }
    Recipe recipe{{node}, {}};
    for (ValueId input : node->inputs) {
      if (at_hand_.contains(input) || graph_.types[input].size() * 8 <= shape.product()) {
        continue;
      }
      std::optional<Recipe> part = to_compute(input, shape, depth - 1);
      // A value that is stored anyway is better read than made from another that has to be read.
      if (!part || part->reads.size() > (outside_readers_[input] == 0 ? 1u : 0u)) {
        part = Recipe{{}, {input}};
      }
      recipe.nodes.merge(part->nodes);
      recipe.reads.merge(part->reads);
      if (recipe.reads.size() > 1 || recipe.nodes.size() > kLongestRecipe) {
        return std::nullopt;
      }
    }
    return recipe;
  }

  const Graph& graph_;
  std::vector<Group>& groups_;
  std::vector<const Node*> producer_;
  std::vector<int> outside_readers_;  // Groups other than the producer's, and the caller.
  std::set<ValueId> at_hand_;
};

}  // namespace

bool is_cheap(const Node& node) {
  const auto* op = node.as<ops::Elementwise>();
  return op ? !needs_floats(op->function) && op->function != Function::Power &&
                  op->function != Function::Hash
            : node.as<ops::Cast>() != nullptr;
}

void recompute_cheap_values(const Graph& graph, std::vector<Group>& groups) {
  Recomputation(graph, groups).run();
}

}  // namespace gpuops::passes
