// Groups stay open while nodes are read in order, and are emitted only when something outside needs
// one of their values. An open group never depends on another open one, so no merge makes a cycle.
#include "passes/fuse.h"

#include <list>
#include <unordered_map>

#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace gpuops::passes {
namespace {

// Past this, a group's live values no longer fit in registers or in the nearest cache.
constexpr size_t kMostNodes = 48;

struct Group {
  Dims shape;
  std::optional<Dims> reduced_shape;
  std::vector<const Node*> nodes;

  bool can_absorb(const Group& other) const {
    const bool reductions_agree =
        !reduced_shape || !other.reduced_shape || reduced_shape == other.reduced_shape;
    return shape == other.shape && reductions_agree &&
           nodes.size() + other.nodes.size() <= kMostNodes;
  }
};

class Fusion {
 public:
  explicit Fusion(const Graph& graph)
      : graph_(graph),
        result_{graph.types, graph.inputs, {}, graph.outputs},
        producer_(graph.types.size()),
        last_reader_(graph.types.size()),
        use_count_(graph.types.size()) {
    for (const Node& node : graph.nodes) {
      for (ValueId input : node.inputs) {
        ++use_count_[input];
      }
    }
    for (ValueId output : graph.outputs) {
      ++use_count_[output];
    }
  }

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (is_fusable(node)) {
        add(node);
        continue;
      }
      for (ValueId input : node.inputs) {
        emit(group_of(producer_[input]));
      }
      result_.nodes.push_back(node);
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
    if (!other || other == &group || !group.can_absorb(*other)) {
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
    std::ranges::sort(group->nodes);
    Graph body;
    Node fused;
    std::unordered_map<ValueId, ValueId> inner;
    std::unordered_map<ValueId, int> inner_uses;
    for (const Node* node : group->nodes) {
      Node copy{node->op, {}, {}, {}};
      for (ValueId input : node->inputs) {
        if (!inner.contains(input)) {
          body.inputs.push_back(inner[input] = body.add_value(graph_.types[input]));
          fused.inputs.push_back(input);
        }
        ++inner_uses[input];
        copy.inputs.push_back(inner[input]);
      }
      copy.outputs = {inner[node->outputs[0]] = body.add_value(graph_.types[node->outputs[0]])};
      body.nodes.push_back(std::move(copy));
    }
    for (const Node* node : group->nodes) {
      if (const ValueId value = node->outputs[0]; use_count_[value] > inner_uses[value]) {
        body.outputs.push_back(inner[value]);
        fused.outputs.push_back(value);
      }
      open_.erase(node);
    }
    fused.op = std::make_shared<Fused>(std::move(body), group->shape);
    result_.nodes.push_back(std::move(fused));
    group->nodes.clear();
  }

  const Graph& graph_;
  Graph result_;
  std::list<Group> groups_;
  std::unordered_map<const Node*, Group*> open_;
  // By value. Only fusable nodes are noted.
  std::vector<const Node*> producer_;
  std::vector<const Node*> last_reader_;
  std::vector<int> use_count_;
};

}  // namespace

bool is_fusable(const Node& node) {
  return node.as<ops::Elementwise>() || node.as<ops::Cast>() || node.as<ops::Reduce>();
}

Graph fuse(const Graph& graph) {
  return Fusion(graph).run();
}

}  // namespace gpuops::passes
