"""Protocol buffer classes from a short description, so that no generated code is kept."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


def message_classes(
    messages: Mapping[str, str], enums: Mapping[str, str] | None = None, package: str = ""
) -> SimpleNamespace:
    """A class for each message, from fields such as `"string tag 1, Dim[] dim 2"`.

    `[]` marks a repeated field, and `{}` a map from strings. Of the fields after `"kind:"`, a
    message holds one. An enum lists its names from zero, and comes as protobuf's wrapper.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", package=package)
    for name, members in (enums or {}).items():
        values = file.enum_type.add(name=name).value
        for number, member in enumerate(members.split()):
            values.add(name=member, number=number)
    for name, fields in messages.items():
        _describe(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = pool.FindFileByName(file.name)
    return SimpleNamespace(
        **{n: message_factory.GetMessageClass(m) for n, m in found.message_types_by_name.items()},
        **{n: EnumTypeWrapper(enum) for n, enum in found.enum_types_by_name.items()},
    )


def _describe(message: Any, fields: str) -> None:
    choice, _, fields = fields.rpartition(":")
    if choice:
        message.oneof_decl.add(name=choice)
    for kind, name, tag in map(str.split, fields.split(",")):
        field = message.field.add(name=name, number=int(tag), oneof_index=0 if choice else None)
        if kind.endswith("{}"):
            entry = message.nested_type.add(name=f"{name.title()}Entry")
            entry.options.map_entry = True
            _describe(entry, f"string key 1, {kind.removesuffix('{}')} value 2")
            kind = f"{entry.name}[]"
        is_list, kind = kind.endswith("[]"), kind.removesuffix("[]")
        field.label = field.LABEL_REPEATED if is_list else field.LABEL_OPTIONAL
        if kind[0].isupper():
            field.type_name = kind
        else:
            field.type = getattr(field, f"TYPE_{kind.upper()}")
            field.options.packed = is_list and kind not in ("bytes", "string")
