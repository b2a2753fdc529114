"""Protocol buffer classes from a short description, so that no generated code is kept."""

from collections.abc import Mapping
from types import SimpleNamespace


def message_classes(
    messages: Mapping[str, str], enums: Mapping[str, str] | None = None
) -> SimpleNamespace:
    """A class for each message, from fields such as `"string tag 1, Dim[] dim 2"`.

    `[]` marks a repeated field. An enum lists its names from zero.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for name, members in (enums or {}).items():
        values = file.enum_type.add(name=name).value
        for number, member in enumerate(members.split()):
            values.add(name=member, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for kind, field_name, tag in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(tag))
            is_list, kind = kind.endswith("[]"), kind.removesuffix("[]")
            field.label = field_class.LABEL_REPEATED if is_list else field_class.LABEL_OPTIONAL
            if kind[0].isupper():
                field.type_name = kind
            else:
                field.type = getattr(field_class, f"TYPE_{kind.upper()}")
                field.options.packed = is_list and kind not in ("bytes", "string")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = {name: pool.FindMessageTypeByName(name) for name in messages}
    return SimpleNamespace(**{n: message_factory.GetMessageClass(m) for n, m in found.items()})
