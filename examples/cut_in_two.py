"""Cut an image model in two at a module, save the halves, and check that one after the other they are the model.

python examples/cut_in_two.py resnet50.tm resnet.encoder.stages.1 first.tm second.tm
"""

import sys

import numpy as np

import tracedmodule as tm


def main(source: str, cut: str, first_file: str, second_file: str) -> None:
    model = tm.load(source)
    tm.save(tm.extract(model, [cut]), first_file)
    tm.save(tm.extract(model, [""], inputs=[cut]), second_file)  # "" is the path of the model itself

    first, second = tm.load(first_file), tm.load(second_file)
    print(f"{len(model.state_dict())} weights became {len(first.state_dict())} and {len(second.state_dict())}")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype="float32")
    between = first(image)
    print(f"{between[cut].nbytes:,} bytes cross the cut")
    error = np.abs(second(**between)[""].logits - model(image).logits).max()
    print(f"the halves differ from the model by {error:g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
