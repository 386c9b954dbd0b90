# ACAS Xu should advise the mirrored turn in a mirrored encounter. No labels are needed.
# The mirror also swaps the previous advisory, so network (2, τ) pairs with (3, τ), (4, τ) with (5, τ),
# and (1, τ) with itself, for which `partner` is left out.
#
# encounters.npy holds normalised rows of distance, θ, ψ, own speed and intruder speed:
#   x = numpy.random.default_rng(0).uniform([-0.328, -0.5, -0.5, -0.5, -0.5], [0.68, 0.5, 0.5, 0.5, 0.5], (4000, 5))
#   numpy.save("encounters.npy", x.astype("float32"))
problem: classification
model: {path: acasxu/onnx/ACASXU_run2a_2_1_batch_2000.onnx}
data: {path: encounters.npy}
studies:
  - method: metamorphic
    name: mirror
    negate: [1, 2]
    permute: [0, 2, 1, 4, 3] # Clear, weak left, weak right, strong left, strong right.
    decision: lowest
    partner: {path: acasxu/onnx/ACASXU_run2a_3_1_batch_2000.onnx}
    besides: 0 # Most encounters are clear, which is easy to mirror.
requirements:
  - {metric: stability, method: mirror, group: all inputs, at_least: 0.9}
