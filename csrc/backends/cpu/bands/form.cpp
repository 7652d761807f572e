// A group runs where its last node stood. So nodes only move later, and none may move past a
// reader.
#include "backends/cpu/bands/form.h"

#include <map>
#include <set>

#include "backends/cpu/bands/bands.h"
#include "backends/cpu/bands/line_loop.h"
#include "backends/cpu/images.h"
#include "backends/cpu/moments.h"
#include "passes/fuse.h"
#include "passes/groups.h"
#include "passes/partition.h"

namespace gpuops::cpu {
namespace {

// Nodes are compared by address, which is their order in the graph.
using Members = std::set<const Node*>;

bool is_filter(const Node& conv) {
  return conv.op->algorithm_kind() == AlgorithmKind::ConvBackwardFilter;
}

class Formation {
 public:
  Formation(const Graph& graph, const Images& images)
      : graph_(graph), images_(images), readers_(graph.types.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) {
        readers_[input].insert(&node);
      }
    }
    for (const ValueId output : graph.outputs) {
      readers_[output].insert(caller());
    }
  }

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (suits_bands(graph_, node) &&
          (is_filter(node) || images_.is_channels_last(node.outputs[0]))) {
        group_of_[&node] = std::make_shared<Members>(Members{&node});
      }
    }
    for (const auto add : {&Formation::add_weight_gradient, &Formation::add_follower}) {
      for (const Node& node : graph_.nodes) {
        if (group_of_.contains(&node) && node.as<ops::Conv>() && !is_filter(node)) {
          (this->*add)(node);
        }
      }
    }
    Graph result{graph_.types, graph_.inputs, {}, graph_.outputs};
    for (const Node& node : graph_.nodes) {
      const auto group = group_of_.find(&node);
      if (group == group_of_.end()) {
        if (!add_as_feed(node)) {
          result.nodes.push_back(node);
        }
      } else if (&node == *group->second->rbegin()) {
        emit(*group->second, result.nodes);
      }
    }
    return result;
  }

 private:
  const Node* caller() const { return graph_.nodes.data() + graph_.nodes.size(); }

  // Adds the node, unless some other would then come too early for one of the group's results.
  void try_to_add(const Node& node, const std::shared_ptr<Members>& group) {
    Members members = *group;
    members.insert(&node);
    for (const Node* member : members) {
      for (const ValueId output : member->outputs) {
        for (const Node* reader : readers_[output]) {
          const bool follows =
              members.contains(reader) && !reader->as<ops::Conv>() && !is_filter(*member);
          if (reader <= *members.rbegin() && !follows) {
            return;
          }
        }
      }
    }
    *group = std::move(members);
    group_of_[&node] = group;
  }

  void add_weight_gradient(const Node& node) {
    const auto& conv = *node.as<ops::Conv>();
    const ValueId dy = node.inputs[0];
    if (conv.direction != AlgorithmKind::ConvBackwardData || !images_.is_channels_last(dy)) {
      return;
    }
    const auto is_partner = [&](const Node* other) {
      const auto* op = group_of_.contains(other) ? other->as<ops::Conv>() : nullptr;
      return op && is_filter(*other) && other->inputs[1] == dy && group_of_[other]->size() == 1 &&
             op->window == conv.window && op->x_shape == conv.x_shape &&
             op->w_shape == conv.w_shape;
    };
    if (const auto found = std::ranges::find_if(readers_[dy], is_partner);
        found != readers_[dy].end()) {
      try_to_add(**found, group_of_[&node]);
    }
  }

  void add_follower(const Node& conv) {
    const Node* first = *readers_[conv.outputs[0]].begin();
    const TensorType& image = graph_.types[conv.outputs[0]];
    if (first != caller() && !group_of_.contains(first) &&
        (first->as<ChannelMoments>() || goes_by_lines(*first, image))) {
      try_to_add(*first, group_of_[&conv]);
    }
  }

  bool goes_by_lines(const Node& node, const TensorType& image) const {
    const auto* fused = node.as<passes::Fused>();
    const auto lies_well = [&](ValueId value) {
      return graph_.types[value].shape != image.shape || images_.is_channels_last(value);
    };
    return fused && LineLoop::suits(*fused, image) && std::ranges::all_of(node.inputs, lies_well) &&
           std::ranges::all_of(node.outputs, lies_well);
  }

  bool add_as_feed(const Node& node) {
    const auto* fused = node.as<passes::Fused>();
    if (!fused || node.outputs.size() != 1 || !goes_by_lines(node, graph_.types[node.outputs[0]])) {
      return false;
    }
    const ValueId image = node.outputs[0];
    std::set<Members*> groups;
    for (const Node* reader : readers_[image]) {
      if (!group_of_.contains(reader) || !reader->as<ops::Conv>() ||
          (!is_filter(*reader) && reader->inputs[1] == image)) {
        return false;
      }
      groups.insert(group_of_[reader].get());
    }
    // As in recompute.cpp: a second time only if that is cheap, and reads no more than it saves.
    const auto images_read =
        std::ranges::count(graph_.types_of(node.inputs), fused->shape, &TensorType::shape);
    const bool is_cheap =
        images_read == 1 && std::ranges::all_of(fused->body.nodes, passes::is_cheap);
    if (groups.size() > (is_cheap ? 2u : 1u)) {
      return false;
    }
    for (Members* group : groups) {
      group->insert(&node);
    }
    feeds_.insert(&node);
    return true;
  }

  void emit(const Members& members, std::vector<Node>& all) const {
    // Two gradients with nothing around them are no faster together.
    if (std::ranges::all_of(members, [](const Node* node) { return node->as<ops::Conv>(); })) {
      std::ranges::transform(members, std::back_inserter(all),
                             [](const Node* node) { return *node; });
      return;
    }
    Node& whole = all.emplace_back();
    for (const Node* member : members) {
      for (const ValueId output : member->outputs) {
        const bool is_inner = member->as<ops::Conv>()
                                  ? std::ranges::includes(members, readers_[output])
                                  : feeds_.contains(member);
        if (!is_inner) {
          whole.outputs.push_back(output);
        }
      }
    }
    const std::vector nodes(members.begin(), members.end());
    whole.op =
        std::make_shared<Banded>(passes::extract(graph_, nodes, whole.outputs, whole.inputs));
  }

  const Graph& graph_;
  const Images& images_;
  std::vector<Members> readers_;                              // By value.
  std::map<const Node*, std::shared_ptr<Members>> group_of_;  // Not for feeds.
  Members feeds_;
};

}  // namespace

Graph form_bands(Graph graph, steps::InputLayouts inputs, const steps::Orders& result_orders) {
  if (std::ranges::none_of(graph.nodes,
                           [&](const Node& node) { return suits_bands(graph, node); })) {
    return graph;
  }
  return Formation(graph, Images(graph, inputs, result_orders)).run();
}

}  // namespace gpuops::cpu
