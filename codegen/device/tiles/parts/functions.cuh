#pragma once

// What expressions call. core/ir/expression.cpp lists them, with their references.

#include "codegen/device/runtime/math.cuh"

namespace megaloom::device::functions {

using device::silu;

MEGALOOM_DEVICE float pow(float base, float exponent) { return power(base, exponent); }
/// Gives NaN if either is NaN, as PyTorch does. The device's own gives the other one.
MEGALOOM_DEVICE float maximum(float a, float b) { return a >= b ? a : (a < b ? b : a + b); }
MEGALOOM_DEVICE float minimum(float a, float b) { return -maximum(-a, -b); }
MEGALOOM_DEVICE float less(float a, float b) { return a < b ? 1 : 0; }
MEGALOOM_DEVICE float less_equal(float a, float b) { return a <= b ? 1 : 0; }
MEGALOOM_DEVICE float equal(float a, float b) { return a == b ? 1 : 0; }
MEGALOOM_DEVICE float where(float condition, float a, float b) { return condition != 0 ? a : b; }
MEGALOOM_DEVICE float neg(float x) { return -x; }
MEGALOOM_DEVICE float abs(float x) { return x < 0 ? -x : x; }
MEGALOOM_DEVICE float exp(float x) { return power_of_two(x * kLog2E); }
MEGALOOM_DEVICE float log(float x) { return logarithm(x); }
MEGALOOM_DEVICE float sqrt(float x) { return square_root(x); }
MEGALOOM_DEVICE float rsqrt(float x) { return reciprocal_root(x); }
MEGALOOM_DEVICE float tanh(float x) { return hyperbolic_tangent(x); }
MEGALOOM_DEVICE float erf(float x) { return error_function(x); }
MEGALOOM_DEVICE float relu(float x) { return x < 0 ? 0 : x; }
MEGALOOM_DEVICE float sigmoid(float x) { return reciprocal(1 + exp(-x)); }
MEGALOOM_DEVICE float gelu(float x) { return 0.5F * x * (1 + erf(0.70710678F * x)); }
MEGALOOM_DEVICE float gelu_tanh(float x) { return x * sigmoid(1.5957691F * (x + 0.044715F * x * x * x)); }
/// Far below zero, adding 1 would round the result away.
MEGALOOM_DEVICE float softplus(float x) { return x < -8 ? exp(x) : relu(x) + log(1 + exp(-abs(x))); }

MEGALOOM_DEVICE float floor(float x) {
  if (!(abs(x) < 0x1p23F)) return x;
  const auto whole = static_cast<float>(static_cast<int>(x));
  return whole > x ? whole - 1 : whole;
}

MEGALOOM_DEVICE float sin(float x) {
  float sine = 0;
  float cosine = 0;
  sine_cosine(x, sine, cosine);
  return sine;
}

MEGALOOM_DEVICE float cos(float x) {
  float sine = 0;
  float cosine = 0;
  sine_cosine(x, sine, cosine);
  return cosine;
}

}  // namespace megaloom::device::functions
