"""Save the feature pyramid of a ResNet as a model of its own, and run it on an image of noise.

    python examples/resnet_features.py resnet50.tm features.tm

The file is a traced `transformers.ResNetForImageClassification`. Neither torch nor transformers is needed.
"""

import sys

import numpy as np

import tracedmodule as tm


def main(source: str, target: str) -> None:
    model = tm.load(source)
    stages = [f"resnet.encoder.stages.{name}" for name, _ in model.resnet.encoder.stages.named_children()]
    tm.save(tm.optimize(tm.extract(model, stages)), target)

    features = tm.load(target)
    print(f"{len(features.state_dict())} weights are left of {len(model.state_dict())}")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype="float32")
    for path, feature in features(image).items():
        print(f"{path}: {feature.shape}")


if __name__ == "__main__":
    main(*sys.argv[1:])
