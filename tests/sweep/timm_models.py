"""A small member of each of 30 families of timm, with seeded weights."""

import sys
from unittest import mock

import torch

from tests.sweep.tiny_models import with_lively_weights

NAMES = """
    vit_tiny_patch16_224 cait_xxs24_224 coat_lite_tiny convnext_atto cspresnet50 deit_tiny_distilled_patch16_224
    densenet121 dla34 edgenext_xx_small efficientformerv2_s0 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8
    focalnet_tiny_srf ghostnet_050 hrnet_w18_small inception_v3 levit_128s maxvit_pico_rw_256 mixer_s32_224
    mobilenetv3_small_050 mobilevit_xxs nf_regnet_b0 poolformer_s12 pvt_v2_b0 regnety_002 resnest14d
    swin_tiny_patch4_window7_224 tf_efficientnet_b0 xcit_nano_12_p16_224
""".split()  # noqa: SIM905

_OF_TORCHVISION = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")


def import_timm():
    """timm imports torchvision, which must be built for this very torch. Its models use only one class of it."""
    stub = mock.MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (torch.nn.Module,), {}))
    stub.transforms = stub
    for name in ("RandomResizedCrop", "ToTensor", "Normalize"):  # which timm's own transforms may derive from
        setattr(stub, name, type(name, (), {}))
    stubs = {f"torchvision{part}": stub for part in _OF_TORCHVISION}
    sys.modules.update(stubs)
    try:
        import timm
    finally:
        for name in stubs:
            del sys.modules[name]
    return timm


def timm_model(name):
    """The model, and a function from `Sizes` to its keyword arguments."""
    torch.manual_seed(0)
    model = with_lively_weights(import_timm().create_model(name, num_classes=10).eval())
    is_fixed = model.pretrained_cfg["fixed_input_size"]
    channels, height, width = model.pretrained_cfg["input_size"] if is_fixed else (3, 128, 128)

    def make_inputs(sizes):
        torch.manual_seed(sizes.batch)
        return {"x": torch.randn(sizes.batch, channels, int(height * sizes.scale), width)}

    return model, make_inputs
