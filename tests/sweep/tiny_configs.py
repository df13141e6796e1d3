"""Shrinking the default config of a transformers architecture, by the names of its settings.

No one rule suits every architecture, so `tiny_configs` gives several, from the smallest on.
"""

import re
from typing import NamedTuple

import transformers

VOCABULARY = 300
FIRST_SPECIAL_TOKEN = 200  # special tokens that lay past the vocabulary move here

_LAYERS = re.compile(r"(^|_)(n(um)?_\w*layers?|depth|num_blocks)$|^(\w*coder_|[lxr]_)?layers$|coder_layers$")
_STAGES = re.compile(r"depths$|^depth$|blocks_per_stage|stage_num_blocks|num_block_repeats|block_sizes")
_HEADS = re.compile(r"heads?$")
_SHARED_HEADS = re.compile(r"key_value|kv_head|key_heads")
_HEAD_WIDTH = re.compile(
    r"head_(dim|size)$|^(d_kv|d_head|dim_head|kv_channels|rotary_dim)$|_(d_head|headdim|dim_head)$"
)
_INNER_WIDTH = re.compile(r"intermediate|ffn|feed_?forward|mlp_dim|^(d_ff|dff|d_inner|dim_ff|linear_units)")
_WIDTH = re.compile(
    r"hidden|embed|emb_|embd|d_model|channel|_dims?$|^dim|_rank$|_width$|proj\w*_size|output_size|state_size|"
    r"d_state|d_ssm|d_latents|num_filters|_units$|feature_size$|coordinate_size|shape_size|bottleneck_size"
)
_NOT_A_WIDTH = re.compile(r"position|pos_emb|num_embed|layers|vocab|_ids?$|_index$|mel|groups|input_dim$|_act")
_EXPERTS = re.compile(r"(num|n)_(local_|routed_)?experts$|zero_expert_num")
_CHOSEN_EXPERTS = re.compile(r"experts_per_tok|^moe_(top_?k|k)$|top_k_experts")
_TOKEN = re.compile(r"token_(ids?|index)$|^(pad|bos|eos|unk|mask)_index$")
_LAYER_NUMBERS = re.compile(r"ind(ic|ex)es$|layers?$|layer_ids?$|layer_idx$")
_UNSET = {"pad_token_id": 0, "num_experts_per_tok": 2, "n_routed_experts": 8, "n_shared_experts": 1}
_CAPS = {"sliding_window": 8, "sliding_window_size": 8, "num_queries": 10, "codebook_size": 64}


class Rule(NamedTuple):
    """`width` is what every width becomes, and `divisor` what each is divided by. With neither, they stay."""

    width: int | None = None
    divisor: int | None = None
    cuts_layers: bool = True
    cuts_the_rest: bool = True  # images, windows and the like


RULES = (
    Rule(width=32),
    Rule(divisor=8),
    Rule(width=256),
    Rule(width=32, cuts_the_rest=False),
    Rule(divisor=8, cuts_the_rest=False),
    Rule(width=32, cuts_layers=False),
    Rule(),
)


def tiny_configs(model_type):
    """A function for each rule, which gives its config or raises whatever the config's own checks do."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    return [lambda rule=rule: config_class.from_dict(_shrunk(config_class().to_dict(), rule, {})) for rule in RULES]


def _shrunk(settings, rule, tokens):
    """`tokens` has the new id of each special token, which nested configs must agree on."""
    if settings.get("model_type") == "timm_backbone":  # such as DETR's, which would need timm and torchvision
        settings = transformers.ResNetConfig(out_indices=settings["out_indices"]).to_dict()
    settings = _with_few_layers(settings) if rule.cuts_layers else settings
    new = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            new[name] = _shrunk(value, rule, tokens)
        elif isinstance(name, str) and _are_ints(value):
            new[name] = type(value)(_number(name, item, settings, rule, tokens) for item in value)
        elif isinstance(name, str) and type(value) is int:
            new[name] = _number(name, value, settings, rule, tokens)
        else:
            new[name] = value
    return new | {name: value for name, value in _UNSET.items() if new.get(name, value) is None}


def _are_ints(value):
    return isinstance(value, list | tuple) and all(type(item) is int for item in value)


def _number(name, value, settings, rule, tokens):
    if _TOKEN.search(name):
        return value if value < FIRST_SPECIAL_TOKEN else tokens.setdefault(value, FIRST_SPECIAL_TOKEN + len(tokens))
    if "vocab_size" in name:
        return min(value, VOCABULARY)
    if _EXPERTS.search(name):
        return min(value, 8)
    if _CHOSEN_EXPERTS.search(name) or name in ("n_group", "topk_group", "num_expert_group"):
        return min(value, 2)
    if rule.cuts_the_rest and name in _CAPS:
        return min(value, _CAPS[name])
    if name == "image_size":
        patch = settings.get("patch_size")
        small = 4 * patch if type(patch) is int and patch > 8 else 64
        return min(value, small if rule.cuts_the_rest else 256)
    if _INNER_WIDTH.search(name) and not rule.divisor:
        return min(value, 2 * (rule.width or 32))
    return _width(name, value, settings, rule)


def _width(name, value, settings, rule):
    if "width_coefficient" in settings:  # its widths follow from one another
        return value
    is_width = (_WIDTH.search(name) or _INNER_WIDTH.search(name)) and not _NOT_A_WIDTH.search(name)
    if rule.divisor:
        is_divided = (is_width or _HEAD_WIDTH.search(name)) and value % rule.divisor == 0 and value >= 16
        return value // rule.divisor if is_divided else value
    if not rule.width:
        return value
    heads = 4 if rule.width == 32 else 2
    if _HEADS.search(name):
        is_shared = _SHARED_HEADS.search(name) and value < (settings.get("num_attention_heads") or 0)
        return heads // 2 if is_shared else heads if value > 1 else value
    if _HEAD_WIDTH.search(name):
        parts = settings.get("mamba_expand", 1) if "mamba" in name else 2 if name == "qk_head_dim" else 1
        return min(value, parts * rule.width // heads)
    return min(value, rule.width) if is_width else value


def _with_few_layers(settings):
    """Two layers, or else one of each kind where the settings list the kinds."""
    new = dict(settings)
    for name, count in settings.items():
        if isinstance(name, str) and _STAGES.search(name) and _are_ints(count):
            new[name] = [min(depth, 2) for depth in count]
        if not (isinstance(name, str) and _LAYERS.search(name) and type(count) is int and count > 2):
            continue
        if re.search("extract|shared|dense|postnet|global|first|last|max_|min_", name):
            continue
        lists = {key: value for key, value in settings.items() if isinstance(value, list | tuple)}
        per_layer = {key: value for key, value in lists.items() if len(value) == count and "layer" in key}
        kinds = [repr([value[layer] for value in per_layer.values()]) for layer in range(count)]
        kept = sorted({0, count - 1, *[kinds.index(kind) for kind in dict.fromkeys(kinds)][:3]})
        new[name] = len(kept)
        new |= {key: [value[layer] for layer in kept] for key, value in per_layer.items()}
        for key, value in lists.items():
            if key not in per_layer and _LAYER_NUMBERS.search(key) and _are_ints(value):
                new[key] = sorted({min(layer, len(kept) - 1) for layer in value})
        if isinstance(own := new.get("per_layer_config"), dict):
            own = {int(layer): value for layer, value in own.items()}
            new["per_layer_config"] = {place: own[layer] for place, layer in enumerate(kept) if layer in own}
        if "stage_names" in new:  # a backbone makes these anew
            new |= {"stage_names": None, "out_features": None}
    if "depth_coefficient" in new:
        new |= {"depth_coefficient": 0.25, "width_coefficient": 1.0, "hidden_dim": 1280}
    for name in ("first_k_dense_replace", "num_dense_layers"):
        if type(new.get(name)) is int:
            new[name] = min(new[name], 1)
    if new.get("num_kv_shared_layers"):
        new["num_kv_shared_layers"] = 0
    return new
