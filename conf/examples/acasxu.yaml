# Proves the four general safety properties of one ACAS Xu network. No data is needed.
model: {path: vnncomp/acasxu/onnx/ACASXU_run2a_1_1_batch_2000.onnx}
properties:
  - {vnnlib: vnncomp/acasxu/vnnlib/prop_1.vnnlib, goal: "With a distant, slow intruder, the score of clear of conflict stays below a bound."}
  - {vnnlib: vnncomp/acasxu/vnnlib/prop_2.vnnlib, goal: "With a distant, slow intruder, clear of conflict is never the worst advice."}
  - {vnnlib: vnncomp/acasxu/vnnlib/prop_3.vnnlib, goal: "With an intruder ahead and closing, the advice is never clear of conflict."}
  - {vnnlib: vnncomp/acasxu/vnnlib/prop_4.vnnlib, goal: "With a slower intruder just ahead, the advice is never clear of conflict."}
