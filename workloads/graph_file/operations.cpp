#include "workloads/graph_file/operations.h"

#include <cmath>

#include "core/support/error.h"
#include "workloads/graph_file/limits.h"

namespace megaloom::graph_file {
namespace {

using Kind = Value::Kind;

int axis_of(const Call& call, const JsonField& field) {
  return call.builder.own_axis(call.in[0], field ? field.integer(-int64_t{kMostAxes}, kMostAxes) : -1);
}

float positive_or(const JsonField& field, float usual) { return field ? static_cast<float>(field.positive()) : usual; }

bool is_set(const JsonField& flag) { return flag && flag.boolean(); }

/// A float32 weight that an attribute names, if it is given.
View named_vector(const Call& call, const char* key, int64_t size, float mean, float spread) {
  const JsonField name = call.node[key];
  return name ? call.builder.rows().vector(name_of(name), {size}, mean, spread, DType::kF32) : View();
}

View matrix_of(const Call& call, const Value& value) {
  if (const std::optional<View> matrix = call.builder.matrix(value)) return *matrix;
  throw InputError("{} must be a whole weight with two axes", call.builder.describe(value));
}

Value lower_elementwise(const Call& call) {
  return call.builder.apply(expression_of(call.node["expression"], letters(call.in.size())), call.in);
}

Value with_bias(const Call& call, const Value& value) {
  return call.in.size() < 3 ? value : call.builder.apply(Expression::call("add"), {value, call.in[2]}, "_bias");
}

Value lower_linear(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  if (in[1].rank() != 2 || in[1].per_token || in[0].rank() < 1 || in[0].shape.back() != in[1].shape[1])
    throw InputError("{} must be [outputs, inputs] for {}", builder.describe(in[1]), builder.describe(in[0]));
  return with_bias(call, builder.matmul(in[0], in[1].transposed(0, 1)));
}

Value lower_layer_norm(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  Value normal =
      builder.reduce(in[0], builder.own_axis(in[0], -1), Reduce::Kind::kLayerNorm, positive_or(node["epsilon"], 1e-5F));
  if (in.size() == 1) return normal;
  builder.prefer_random(in[1], 1, 0.5);
  return with_bias(call, builder.apply(Expression::call("mul"), {normal, in[1]}, "_gain"));
}

Value lower_rms_norm(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const float epsilon = positive_or(node["epsilon"], 1e-6F);
  const bool adds_one = is_set(node["adds_one"]);
  const int64_t last = in[0].shape[builder.own_axis(in[0], -1)];
  const int64_t length = in.size() > 1 ? in[1].size() : last;
  if (in.size() > 1 && (in[1].rank() != 1 || in[1].per_token || last % length != 0))
    throw InputError("{} must be a vector that divides the last axis of {}", builder.describe(in[1]),
                     builder.describe(in[0]));
  if (in.size() > 1 && (length == in[0].size() || length % kRowAlignment == 0) && in[0].size() / length <= 256) {
    if (const View gain = builder.dense_or_weight(in[1], adds_one ? 0 : 1, 0.5);
        builder.rows().graph()[gain].is_fixed())
      return builder.result(builder.rows().rms_norm(builder.role(), builder.dense(in[0]), gain, epsilon, adds_one),
                            in[0].shape, in[0].per_token);
  }
  // What that operator cannot take is put together from others.
  const Value runs = builder.reshape(in[0], {in[0].size() / length, length});
  const Value squares = builder.apply(Expression::call("mul"), {runs, runs}, "_square");
  const Value mean = builder.reduce(squares, 1, Reduce::Kind::kMean, 0, "_mean");
  const Expression shifted = Expression::call("add", {Expression::variable(1), Expression::constant(epsilon)});
  Value normal = builder.apply(Expression::call("mul", {{}, Expression::call("rsqrt", {shifted})}), {runs, mean});
  const Expression gain =
      adds_one ? Expression::call("add", {Expression::variable(1), Expression::constant(1)}) : Expression::variable(1);
  if (in.size() > 1) normal = builder.apply(Expression::call("mul", {{}, gain}), {normal, in[1]}, "_gain");
  return builder.reshape(normal, in[0].shape);
}

Value lower_reduction(const Call& call, Reduce::Kind kind) {
  const int axis = axis_of(call, call.node["axis"]);
  Value value = call.builder.reduce(call.in[0], axis, kind);
  if (Reduce::normalizes(kind) || (call.node["keep_axis"] && call.node["keep_axis"].boolean())) return value;
  value.shape.erase(value.shape.begin() + axis);
  value.strides.erase(value.strides.begin() + axis);
  return value;
}

Value lower_slice(const Call& call) {
  const int axis = axis_of(call, call.node["axis"]);
  const int64_t size = call.in[0].shape[axis];
  const auto place = [&](const char* key, int64_t usual) {
    const int64_t given = call.node[key] ? call.node[key].integer(-size, size) : usual;
    return given < 0 ? given + size : given;
  };
  const int64_t start = place("start", 0);
  const int64_t end = place("end", size);
  const int64_t step = call.node["step"] ? call.node["step"].integer(1, kWidestRow) : 1;
  if (start >= end) throw InputError("{}:{} of {} is empty", start, end, call.builder.describe(call.in[0]));
  return call.in[0].sliced(axis, start, ceil_div(end - start, step), step);
}

Value lower_transpose(const Call& call) {
  if (!call.node["axes"]) return call.in[0].transposed(call.builder.own_axis(call.in[0], -2), call.in[0].rank() - 1);
  const std::vector<JsonField> axes = call.node["axes"].items();
  if (axes.size() != 2) call.node["axes"].refuse("must be the two axes to swap");
  return call.in[0].transposed(axis_of(call, axes[0]), axis_of(call, axes[1]));
}

Shape wanted_shape(const Call& call, int64_t total) {
  return shape_of(call.node["shape"], call.in[0].per_token ? call.builder.token_axes() : std::vector<TokenAxis>(),
                  total);
}

Value lower_broadcast(const Call& call) {
  const Value wanted = {.name = "the shape", .shape = wanted_shape(call, 0), .per_token = call.in[0].per_token};
  if (call.builder.broadcast_shape({wanted, call.in[0]}) != wanted.shape)
    throw InputError("{} is larger than {}", call.builder.describe(call.in[0]), call.builder.describe(wanted));
  return call.in[0].broadcast(wanted.shape);
}

Value lower_view(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  Value value = in[0].is_contiguous() ? in[0] : builder.apply({}, in, "_copy");
  const int64_t size = value.size();
  const int64_t offset = node["offset"] ? node["offset"].integer(0, size - 1) : 0;
  value.shape = wanted_shape(call, 0);
  const std::vector<JsonField> strides = node["strides"].items();
  if (strides.size() != value.shape.size())
    node["strides"].refuse(fmt::format("must have one for each of the {} axes of a token's own", value.shape.size()));
  value.strides.clear();
  std::array reach = {offset, offset};
  for (const JsonField& stride : strides) {
    const int64_t steps = value.shape[value.strides.size()] - 1;
    reach.at(stride.integer(-size, size) < 0 ? 0 : 1) +=
        steps * value.strides.emplace_back(stride.integer(-size, size));
  }
  if (reach[0] < 0 || reach[1] >= size)
    throw InputError("it reads the elements {} to {} of {}", reach[0], reach[1], builder.describe(in[0]));
  value.offset += offset;
  return value;
}

Value lower_gather(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const View table = matrix_of(call, in[0]);
  const Value& ids = in[1];
  const bool is_ready = ids.view && ids.is_contiguous() && ids.size() == ids.view.width &&
                        builder.rows().graph()[ids.view].type != DType::kBf16;
  const View whole = is_ready ? ids.view : builder.widened(builder.apply({}, {ids}, "_ids")).view;
  const View rows = builder.rows().embedding(builder.role(), whole, table);
  Shape padded = ids.shape;
  padded.push_back(rows.width / ids.size());
  return builder.result(rows, padded, ids.per_token).sliced(ids.rank(), 0, table.width, 1);
}

Value lower_rope(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const Rotation rotation = {in[2].view, positive_or(node["scale"], 1)};
  const int64_t head_dim =
      node["head_dim"] ? node["head_dim"].integer(8, Attention::kWideHeadDim) : 2 * rotation.frequencies.width;
  if (in[0].size() > 512 * head_dim) throw InputError("{} has more than 512 heads", builder.describe(in[0]));
  return builder.result(builder.rows().rope(builder.role(), builder.dense(in[0]), in[1].view, rotation, head_dim),
                        in[0].shape);
}

/// Of an operator that remembers its sequences.
void require_places(const std::vector<Value>& in) {
  if (in[in.size() - 2].name != kPositions || in.back().name != kSequenceIds)
    throw InputError("its last two inputs must be {} and {}", kPositions, kSequenceIds);
}

Value lower_delta_net(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  require_places(in);
  if (in[4].size() > 256) throw InputError("{} has more than 256 heads", builder.describe(in[4]));
  const DeltaNet given = {.query = builder.dense(in[0]),
                          .key = builder.dense(in[1]),
                          .value = builder.dense(in[2]),
                          .gate = builder.dense(in[3]),
                          .rate = builder.dense(in[4]),
                          .decay = builder.dense(in[5]),
                          .positions = in[6].view,
                          .sequences = in[7].view,
                          .norm = {.epsilon = positive_or(node["epsilon"], 1e-6F)}};
  return builder.result(
      builder.rows().delta_net(builder.role(), given, name_of(node["weights"]) + ".",
                               node["key_dim"].integer(1, kWidestRow), node["taps"].integer(1, kWidestRow)),
      in[2].shape);
}

Value lower_latent_attention(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  require_places(in);
  const LatentAttention given = {.query = builder.dense(in[0]),
                                 .latent = builder.dense(in[1]),
                                 .weight = matrix_of(call, in[2]),
                                 .norm = {builder.dense_or_weight(in[3], 1, 0.5), positive_or(node["epsilon"], 1e-6F)},
                                 .rotation = {in[4].view, positive_or(node["rope_scale"], 1)},
                                 .positions = in[5].view,
                                 .sequences = in[6].view,
                                 .plain_dim = node["plain_dim"].integer(1, kWidestRow),
                                 .value_dim = node["value_dim"].integer(1, kWidestRow),
                                 .scale = static_cast<float>(node["scale"].positive())};
  if (!builder.rows().graph()[given.norm.gain].is_fixed())
    throw InputError("{} must be a whole weight", builder.describe(in[3]));
  const View heads = builder.rows().latent_attention(builder.role(), given);
  return builder.result(heads, {heads.width});
}

Value lower_cached_attention(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  require_places(in);
  const std::array heads = {builder.dense(in[0]), builder.dense(in[1]), builder.dense(in[2])};
  const int64_t head_dim = node["head_dim"].integer(8, Attention::kWideHeadDim);
  if (heads[1].width > 256 * head_dim) throw InputError("{} has more than 256 heads", builder.describe(in[1]));
  const AttentionOptions options = {
      positive_or(node["scale"], 0), node["growth"] ? static_cast<float>(node["growth"].number()) : 0,
      node["growth"] || node["growth_period"] ? node["growth_period"].integer(1, INT32_MAX) : 1,
      positive_or(node["value_epsilon"], 0), named_vector(call, "sinks", ceil_div(heads[0].width, head_dim), 2, 1)};
  return builder.result(
      builder.rows().attention(builder.role(), heads[0], heads[1], heads[2], in[3].view, in[4].view, head_dim,
                               node["window"] ? node["window"].integer(0, INT32_MAX) : 0, options),
      in[0].shape);
}

Value lower_sample(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  GraphBuilder& rows = builder.rows();
  if (rows.graph().holds<Sample>()) throw InputError("a graph may have only one sample");
  View logits = builder.dense(in[0]);
  // They become float32, which nothing else can read.
  if (!rows.can_widen(logits) || rows.graph().nodes.back().output() != logits)
    logits = builder.apply({}, {in[0]}, "_logits").view;
  rows.output(logits, kLogits, DType::kF32);
  const View tokens = rows.sample(builder.role(), logits);
  rows.output(tokens, kNextTokens, DType::kI32);
  return {.view = tokens, .kind = Kind::kTokens};
}

Value lower_route(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const View input = builder.dense(in[0]);
  const View weight = matrix_of(call, in[1]);
  const int64_t experts = in[1].shape[0];
  const int64_t groups = node["groups"] ? node["groups"].integer(1, RouteRule::kMaxGroups) : 1;
  const RouteRule rule = {is_set(node["normalize"]),
                          is_set(node["sigmoid"]),
                          positive_or(node["score_scale"], 1),
                          positive_or(node["weight_scale"], 1),
                          groups,
                          node["kept_groups"] ? node["kept_groups"].integer(1, groups) : groups,
                          named_vector(call, "bias", experts, 0, 0.5),
                          named_vector(call, "preference", experts, 0, 0.125),
                          named_vector(call, "expert_scales", experts, 1, 0.5)};
  const View routes =
      builder.rows().route(builder.role(), input, weight, node["top_k"].integer(1, Route::kMaxTopK), rule);
  // A token's experts are pinned, stored and read from files as one list.
  const std::vector<Router>& routers = builder.rows().graph().routers;
  if (routers.back().top_k != routers.front().top_k || routers.back().experts != routers.front().experts)
    throw InputError("every route of a graph must have the same experts and top_k");
  return {.view = routes, .kind = Kind::kRoutes};
}

Value lower_experts(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const View input = builder.dense(in[0]);
  const int64_t width = node["width"].integer(1, 1 << 16);
  builder.result({.width = in[1].view.width * (width + input.width)}, {input.width});  // counts each expert's rows
  const Expression activation =
      node["activation"] ? expression_of(node["activation"], {"a", "b"}) : Expression::gating(Expression::call("silu"));
  return builder.result(builder.rows().experts(builder.role(), input, in[1].view, name_of(node["weights"]) + ".", width,
                                               activation, is_set(node["biases"])),
                        in[0].shape);
}

std::map<std::string, Operation> list_operations() {
  std::map<std::string, Operation> all = {
      {"elementwise", {1, Formula::kMostOperands, {"expression", "type"}, lower_elementwise}},
      {"linear", {2, 3, {}, lower_linear}},
      {"matmul",
       {2, 3, {}, [](const Call& call) { return with_bias(call, call.builder.matmul(call.in[0], call.in[1])); }}},
      {"layer_norm", {1, 3, {"epsilon"}, lower_layer_norm}},
      {"rms_norm", {1, 2, {"epsilon", "adds_one"}, lower_rms_norm}},
      {"attention", {3, 2 + Formula::kMostOperands, {"causal", "scale", "score", "reads"}, lower_attention}},
      {"pool", {1, 1, {"kind", "index", "type"}, lower_pool}},
      {"position", {0, 0, {}, lower_position}},
      {"at_position", {1, 1, {}, lower_at_position}},
      {"gather", {2, 2, {}, lower_gather}},
      {"view", {1, 1, {"shape", "strides", "offset"}, lower_view}},
      {"slice", {1, 1, {"axis", "start", "end", "step"}, lower_slice}},
      {"transpose", {1, 1, {"axes"}, lower_transpose}},
      {"broadcast", {1, 1, {"shape"}, lower_broadcast}},
      {"reshape",
       {1,
        1,
        {"shape"},
        [](const Call& call) { return call.builder.reshape(call.in[0], wanted_shape(call, call.in[0].size())); }}},
      {"concatenate",
       {1,
        64,
        {"axis", "type"},
        [](const Call& call) {
          return call.builder.concatenate(call.in, axis_of(call, call.node["axis"]), is_wide(call.node));
        }}},
      {"rope", {3, 3, {"scale", "head_dim"}, lower_rope, {{1, Kind::kIndices}, {2, Kind::kFrequencies}}}},
      {"cached_attention",
       {5,
        5,
        {"head_dim", "window", "scale", "growth", "growth_period", "value_epsilon", "sinks"},
        lower_cached_attention,
        {{3, Kind::kIndices}, {4, Kind::kIndices}}}},
      {"delta_net",
       {8, 8, {"weights", "key_dim", "taps", "epsilon"}, lower_delta_net, {{6, Kind::kIndices}, {7, Kind::kIndices}}}},
      {"latent_attention",
       {7,
        7,
        {"plain_dim", "value_dim", "scale", "rope_scale", "epsilon"},
        lower_latent_attention,
        {{4, Kind::kFrequencies}, {5, Kind::kIndices}, {6, Kind::kIndices}}}},
      {"sample", {1, 1, {}, lower_sample}},
      {"route",
       {2,
        2,
        {"top_k", "normalize", "sigmoid", "score_scale", "weight_scale", "groups", "kept_groups", "bias", "preference",
         "expert_scales"},
        lower_route}},
      {"experts", {2, 2, {"weights", "width", "activation", "biases"}, lower_experts, {{1, Kind::kRoutes}}}},
      {"custom",
       {1,
        CustomTile::kMostInputs,
        {"file", "function", "shape", "grid", "reads", "writes", "knobs", "constants", "scratch_floats"},
        lower_custom}}};
  for (const Expression::Function& function : Expression::functions()) {
    const auto arity = static_cast<std::size_t>(function.arity);
    all[function.name] = {arity, arity, {}, [&function](const Call& call) {
                            return call.builder.apply(Expression::call(function.name), call.in);
                          }};
  }
  for (std::size_t index = 0; index < Reduce::kKinds.size(); ++index) {
    const auto kind = static_cast<Reduce::Kind>(index);
    Operation operation = {1, 1, {"axis"}, [kind](const Call& call) { return lower_reduction(call, kind); }};
    if (!Reduce::normalizes(kind)) operation.attributes = {"axis", "keep_axis", "type"};
    all.try_emplace(Reduce::kKinds.at(index), operation);
  }
  return all;
}

}  // namespace

const std::map<std::string, Operation>& operations() {
  static const std::map<std::string, Operation> kAll = list_operations();
  return kAll;
}

}  // namespace megaloom::graph_file
