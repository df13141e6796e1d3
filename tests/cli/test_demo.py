import os
import sys


def test_the_demo_needs_no_extra_and_leaves_no_file(command, monkeypatch):
    for extra in ("torch", "transformers", "onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, extra, None)
    text = command("demo").stdout
    assert "Classifier.block.forward" in text
    assert "output  float32[5, 3]" in text
    assert "the same answer as the original model" in text
    assert os.listdir() == []
