from oracles.backends.onnxruntime_passes import passes_for


def test_the_passes_come_from_the_installed_runtime_with_the_groundwork_last(capfd):
    passes = passes_for(["CPUExecutionProvider"])
    in_order = ["GemmActivationFusion", "MatMulAddFusion", "DivMulFusion", "QDQSelectorActionTransformer"]
    in_order += ["EliminateIdentity", "ConstantFolding", "Level1_RuleBasedTransformer"]
    assert [name for name in passes if name in in_order] == in_order
    assert capfd.readouterr().err == ""
