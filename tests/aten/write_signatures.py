"""Write `tracedmodule/aten/signatures.txt` from the installed torch. Run this after adding an adapter."""

from pathlib import Path

import torch

from tracedmodule.aten import registry

TABLE = Path(registry.__file__).with_name("signatures.txt")


def has_adapter(schema):
    writes = any(argument.is_out for argument in schema.arguments)
    return not writes and registry.find(schema.name, schema.overload_name or "default") is not None


def schemas():
    """The schemas of torch's dispatcher, without those that only TorchScript has for Python's own types."""
    names = set(torch._C._dispatch_get_all_op_names())
    found = (schema for schema in torch._C._jit_get_all_schemas() if str(schema).partition("(")[0] in names)
    return [schema for schema in found if schema.name.startswith(("aten::", "prims::"))]


def lines():
    kept = sorted(filter(has_adapter, schemas()), key=lambda schema: (schema.name, len(schema.arguments), str(schema)))
    return [str(schema).rpartition(") -> ")[0].removeprefix("aten::") + ")" for schema in kept]


if __name__ == "__main__":
    TABLE.write_text("\n".join(lines()) + "\n")
