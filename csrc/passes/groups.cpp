// Groups stay open while nodes are read in order, and are emitted only when something outside needs
// one of their values. An open group never depends on another open one, so no merge makes a cycle.
#include "passes/groups.h"

#include <list>
#include <unordered_map>
#include <utility>

#include "ops/reduce.h"
#include "passes/fuse.h"

namespace gpuops::passes {
namespace {

// Past this, a group's live values no longer fit in registers or in the nearest cache.
constexpr size_t kMostNodes = 48;

bool can_merge(const Group& a, const Group& b) {
  const bool reductions_agree =
      !a.reduced_shape || !b.reduced_shape || a.reduced_shape == b.reduced_shape;
  return a.shape == b.shape && reductions_agree && a.nodes.size() + b.nodes.size() <= kMostNodes;
}

class Grouping {
 public:
  explicit Grouping(const Graph& graph)
      : graph_(graph), producer_(graph.types.size()), last_reader_(graph.types.size()) {}

  std::vector<Group> run() {
    for (const Node& node : graph_.nodes) {
      if (is_fusable(node)) {
        add(node);
        continue;
      }
      for (ValueId input : node.inputs) {
        emit(group_of(producer_[input]));
      }
      result_.push_back({.nodes = {&node}});
    }
    for (Group& group : groups_) {
      emit(&group);
    }
    return std::move(result_);
  }

 private:
  Group* group_of(const Node* node) const {
    const auto found = open_.find(node);
    return found == open_.end() ? nullptr : found->second;
  }

  void add(const Node& node) {
    const Dims& result_shape = graph_.types[node.outputs[0]].shape;
    Group& group = groups_.emplace_back(
        node.as<ops::Reduce>() ? Group{graph_.types[node.inputs[0]].shape, result_shape, {&node}}
                               : Group{result_shape, std::nullopt, {&node}});
    for (ValueId input : node.inputs) {
      if (producer_[input] && producer_[input]->as<ops::Reduce>()) {
        emit(group_of(producer_[input]));
      }
    }
    for (ValueId input : node.inputs) {
      Group* source = group_of(producer_[input]);
      if (source != &group && !absorb(group, source)) {
        emit(source);
      }
    }
    // Two passes that read the same large array can also be one.
    for (ValueId input : node.inputs) {
      if (graph_.types[input].shape == group.shape) {
        absorb(group, group_of(last_reader_[input]));
        last_reader_[input] = &node;
      }
    }
    open_[&node] = &group;
    producer_[node.outputs[0]] = &node;
  }

  bool absorb(Group& group, Group* other) {
    if (!other || other == &group || !can_merge(group, *other)) {
      return false;
    }
    for (const Node* node : other->nodes) {
      open_[node] = &group;
    }
    group.nodes.insert(group.nodes.begin(), other->nodes.begin(), other->nodes.end());
    group.reduced_shape = group.reduced_shape ? group.reduced_shape : other->reduced_shape;
    other->nodes.clear();
    return true;
  }

  void emit(Group* group) {
    if (!group || group->nodes.empty()) {
      return;
    }
    for (const Node* node : group->nodes) {
      open_.erase(node);
    }
    result_.push_back(std::exchange(*group, {}));
  }

  const Graph& graph_;
  std::vector<Group> result_;
  std::list<Group> groups_;
  std::unordered_map<const Node*, Group*> open_;
  // By value. Only fusable nodes are noted.
  std::vector<const Node*> producer_;
  std::vector<const Node*> last_reader_;
};

}  // namespace

std::vector<Group> form_groups(const Graph& graph) {
  return Grouping(graph).run();
}

}  // namespace gpuops::passes
